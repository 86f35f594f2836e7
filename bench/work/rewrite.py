"""What speculation gains where the answer repeats the prompt, and loses where it does not."""

import random
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path
from statistics import mean

from bench.servers import Server
from bench.work import chat
from bench.work.contest import BERTH, LLAMA, OLLAMA, PLAIN_BERTH, Contest, Sample
from bench.work.results import NEW_TOKENS, PROMPT_TOKENS, Goal, publish

FILES = Path(__file__).parent / "files"
CHANGES = {
    "stock.py": "rename the class Stock to Inventory",
    "queue.js": "rename the class JobQueue to TaskQueue",
    "guide.md": "replace Tuesday with Friday",
    "letter": "replace Martha with Helen",
}
TOPICS = (
    "Write a long story about a lighthouse keeper who receives a strange letter.",
    "Explain in detail how rivers shape the land around them.",
    "Write a long essay on whether cities should ban cars from their centres.",
)
PROSE_TOKENS = 256
LEAST_COPIED = 0.8
RATE = "Tokens/s"
COPIED = "Share of the files copied"
CHANGED = "Files changed as asked"


def _rate(answers: list[chat.Answer]) -> float:
    return sum(a.new_tokens - 1 for a in answers) / sum(a.end - a.first_token for a in answers)


def _counts(answers: list[chat.Answer]) -> Sample:
    return {
        PROMPT_TOKENS: sum(answer.prompt_tokens for answer in answers),
        NEW_TOKENS: sum(answer.new_tokens for answer in answers),
    }


def _head(name: str, scale: float) -> str:
    lines = (FILES / f"{name}.txt").read_text().splitlines(keepends=True)
    return "".join(lines[: max(3, round(scale * len(lines)))])


def _rewrite(server: Server, text: str, change: str) -> chat.Answer:
    prompt = f"Copy this file exactly, but {change}. Output only the file.\n\n```\n{text}```"
    # The limit ends a model that has begun to loop.
    return chat.ask(
        server, [chat.user(prompt)], len(text) * 2 // 5, temperature=0, ignore_eos=False
    )


def _copied(text: str, answer: str) -> float:
    """Falls both with what is left out and with what is added."""
    return SequenceMatcher(None, text.split(), answer.split(), autojunk=False).ratio()


def run(contest: Contest) -> None:
    # Ollama alone punishes repetition by default, which keeps a model from copying.
    setup = contest.setup.with_same_model("rewrite")
    contest = replace(contest, setup=replace(setup, modelfile="PARAMETER repeat_penalty 1\n"))
    texts = {name: _head(name, contest.scale) for name in CHANGES}

    def measure(server: Server, rng: random.Random) -> Sample:
        answers = {name: _rewrite(server, text, CHANGES[name]) for name, text in texts.items()}
        every = list(answers.values())
        return {
            RATE: _rate(every),
            **{name: _rate([answer]) for name, answer in answers.items()},
            "With the prefill": sum(a.new_tokens for a in every) / sum(a.end for a in every),
            COPIED: mean(_copied(texts[name], answer.text) for name, answer in answers.items()),
            CHANGED: sum(CHANGES[name].split()[-1] in a.text for name, a in answers.items()),
            **_counts(every),
        }

    candidates = contest.tuned(
        "--spec-default",
        "--spec-type ngram-simple",
        "--spec-type ngram-simple --spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 24",
    )
    samples = contest.play([BERTH, OLLAMA, LLAMA, *candidates], measure)
    doubts = [
        f"{name} did not copy the files"
        for name, rounds in samples.items()
        if any(sample[COPIED] < LEAST_COPIED for sample in rounds)
    ]
    if any(not sample[CHANGED] for rounds in samples.values() for sample in rounds):
        doubts.append("this model makes none of the changes, which flatters speculation")
    goals = [Goal(RATE, [OLLAMA], 2), Goal(RATE, [LLAMA], 2), Goal(RATE, candidates)]
    publish(contest, "Rewriting a file", samples, goals, doubts)


def run_prose(contest: Contest) -> None:
    def measure(server: Server, rng: random.Random) -> Sample:
        topic, seed = rng.choice(TOPICS), rng.getrandbits(31)
        answers = [chat.ask(server, [chat.user(topic)], contest.sized(PROSE_TOKENS), seed=seed)]
        return {RATE: _rate(answers), **_counts(answers)}

    # A few percent show only in many short pairs.
    samples = replace(contest, rounds=5 * contest.rounds).play([BERTH, PLAIN_BERTH], measure)
    publish(contest, "Free prose", samples, [Goal(RATE, [PLAIN_BERTH], 0.97)])
