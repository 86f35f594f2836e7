"""The real model on two nodes of one core each, against one such node."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench import nodes, report
from bench.one_stream import WORDS
from bench.servers import Server, Setup

CLIENTS = 16
REQUESTS = 64
PROMPT_TOKENS = 48
NEW_TOKENS = 32
TARGET = 1.8


def _rate(entry: Server, rng: random.Random, requests: int) -> float:
    prompts = [" ".join(rng.choices(WORDS, k=PROMPT_TOKENS)) for _ in range(requests)]
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        results = list(pool.map(lambda prompt: entry.complete(prompt, NEW_TOKENS), prompts))
    return sum(result.new_tokens for result in results) / (time.perf_counter() - start)


def run(setup: Setup, rounds: int) -> None:
    cores = sorted(os.sched_getaffinity(0))
    # Neighbouring numbers can be two threads of one core.
    pinned = [nodes.Node(prefix=("taskset", "-c", core)) for core in (cores[0], cores[-1])]
    flags = ["--models", setup.models, "--threads", 1]
    rng = random.Random(setup.seed)
    with (
        nodes.serving(setup.scratch, pinned[:1], flags, in_grid=False) as (alone,),
        nodes.serving(setup.scratch, pinned, flags, in_grid=True) as (entry, _),
    ):
        for server in (alone, entry):
            _rate(server, rng, CLIENTS)
        pairs = [
            (_rate(alone, rng, REQUESTS), _rate(entry, rng, REQUESTS))
            for _ in range((rounds + 1) // 2)
        ]
    ratio = median(two / one for one, two in pairs)
    rates = (f"{median(column):.0f}" for column in zip(*pairs, strict=True))
    row = [
        f"{CLIENTS} clients",
        *rates,
        f"{ratio:.2f}",
        report.target(str(TARGET), ratio >= TARGET),
    ]
    report.table(["Answer tokens/s", "One node", "Two nodes", "Ratio", "Target"], [row])
