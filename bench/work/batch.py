"""Unrelated streams at once, with sampling, against the bare engine, which has none."""

import json
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from bench.servers import Server
from bench.work import filler
from bench.work.contest import BERTH, LLAMA, Contender, Contest, Sample, tuned
from bench.work.results import NEW_TOKENS, PROMPT_TOKENS, Goal, publish

ENGINE = Contender("llama-batched-bench", "llama-batched-bench")
PROMPTS, REPLY = (16, 512), 128
GPU_STREAMS = 32
RATE = "Tokens/s"


def _sample(prompt_tokens: int, new_tokens: int, seconds: float) -> Sample:
    rate = (prompt_tokens + new_tokens) / seconds
    return {RATE: rate, PROMPT_TOKENS: prompt_tokens, NEW_TOKENS: new_tokens}


def _engine(contest: Contest, prompt: int, reply: int) -> Sample:
    setup, streams = contest.setup, contest.streams
    command = [setup.peers / ENGINE.program, "-m", setup.model, "--output-format", "jsonl"]
    sizes = ["-npp", prompt, "-ntg", reply, "-npl", streams, "-c", streams * (prompt + reply)]
    arguments = [str(part) for part in (*command, *sizes, "-t", setup.threads)]
    output = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout
    (line,) = [line for line in output.splitlines() if line.startswith("{")]
    return _sample(streams * prompt, streams * reply, json.loads(line)["t"])


def _served(server: Server, prompts: list[str], reply: int) -> Sample:
    with ThreadPoolExecutor(len(prompts)) as pool:
        start = time.perf_counter()
        answers = list(pool.map(lambda prompt: server.complete(prompt, reply), prompts))
        seconds = time.perf_counter() - start
    counts = sum(a.prompt_tokens for a in answers), sum(a.new_tokens for a in answers)
    return _sample(*counts, seconds)


def _compare(contest: Contest, prompt: int, reply: int) -> None:
    def measure(contender: Contender, rng: random.Random) -> Sample:
        if contender is ENGINE:
            return _engine(contest, prompt, reply)
        # Without the first word, which they would share.
        prompts = [filler.text(rng, prompt + 1).removeprefix("The") for _ in range(contest.streams)]
        with contest.started(contender) as server:
            return _served(server, prompts, reply)

    slots = f"-np {contest.streams} -c {contest.streams * (prompt + reply + 8)}"
    with_slots, candidates = tuned(slots), contest.tuned(f"{slots} -cram 0")
    work = f"{contest.streams} streams, {prompt} tokens in and {reply} out"
    if contest.streams >= GPU_STREAMS:
        work += " (either target will do, on a GPU)"
        peers = [with_slots, *candidates]
        goals = [Goal(RATE, [ENGINE], 0.9), Goal(RATE, [with_slots], 2)]
    else:
        peers = [LLAMA, *candidates]
        goals = [Goal(RATE, [ENGINE], 0.95), Goal(RATE, [LLAMA])]
    samples = contest.interleave([BERTH, ENGINE, *peers], measure)
    publish(contest, work, samples, [*goals, Goal(RATE, candidates)])


def run(contest: Contest) -> None:
    for prompt in PROMPTS:
        _compare(contest, contest.sized(prompt), contest.sized(REPLY))
