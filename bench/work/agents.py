"""Agents that start together from one system prompt, and each grow their own conversation."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import mean

from bench.servers import Server
from bench.work import chat, filler
from bench.work.contest import BERTH, LLAMA, OLLAMA, Contest, Sample, ollama_with_room
from bench.work.results import NEW_TOKENS, PROMPT_TOKENS, Goal, publish

SHARED, TURNS, LEAST_RESULT, MOST_RESULT, REPLY = 1500, 6, 100, 400, 64
TEMPLATE_TOKENS = 40
"""More than any template adds to a turn."""
FIRST_TOKEN = "Mean first token, ms"
WHOLE_TURN = "Mean whole turn, ms"


def _converse(server: Server, system: str, results: list[str], reply: int) -> list[chat.Answer]:
    messages = [chat.system(system)]
    answers = []
    for result in results:
        # As the user's, since templates differ on the tool role, and some drop it.
        messages.append(chat.user(result))
        answers.append(chat.ask(server, messages, reply))
        messages.append(chat.assistant(answers[-1].text))
    return answers


def run(contest: Contest) -> None:
    shared, least, most, reply = map(contest.sized, (SHARED, LEAST_RESULT, MOST_RESULT, REPLY))

    def measure(server: Server, rng: random.Random) -> Sample:
        system = filler.text(rng, shared)
        scripts = [
            [filler.task(rng, rng.randint(least, most)) for _ in range(TURNS)]
            for _ in range(contest.streams)
        ]
        with ThreadPoolExecutor(len(scripts)) as pool:
            talks = pool.map(lambda results: _converse(server, system, results, reply), scripts)
            turns = [answer for talk in talks for answer in talk]
        return {
            FIRST_TOKEN: 1000 * mean(turn.first_token for turn in turns),
            WHOLE_TURN: 1000 * mean(turn.end for turn in turns),
            PROMPT_TOKENS: sum(turn.prompt_tokens for turn in turns),
            NEW_TOKENS: sum(turn.new_tokens for turn in turns),
        }

    # Fewer slots read the shared prompt fewer times, and more batch better. With fewer slots than
    # agents, -sps 0 makes each turn fetch its own conversation from the host's cache.
    candidates = contest.tuned("-np 1 -sps 0", "-np 4 -sps 0", f"-np {contest.streams} -cram 0")
    # llama-server's default cache is one context for all its slots. It fails them when that fills.
    longest = shared + TURNS * (most + reply + TEMPLATE_TOKENS)
    llamas = [
        replace(llama, flags=[*llama.flags, "--kv-unified-per-slot", longest])
        for llama in (LLAMA, *candidates)
    ]
    ollama = replace(OLLAMA, variables=ollama_with_room(longest))
    samples = contest.play([BERTH, ollama, *llamas], measure)
    goals = [Goal(f, [peer], 2) for f in (FIRST_TOKEN, WHOLE_TURN) for peer in (OLLAMA, LLAMA)]
    goals += [Goal(FIRST_TOKEN, candidates), Goal(WHOLE_TURN, candidates, 1)]
    publish(contest, f"{contest.streams} agents, {shared:,} shared tokens", samples, goals)
