"""The real model on two nodes of one core each, against one such node.

Two cores of one machine share its memory and caches. So two nodes that are in no grid, with the
requests dealt out to them in turn, show the most that the machine allows.
"""

import os
import random
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench import nodes, report
from bench.one_stream import WORDS
from bench.servers import Server, Setup

CLIENTS_PER_NODE = 16
"""As many as a node batches."""
REQUESTS_PER_CLIENT = 2
PROMPT_TOKENS = 32
NEW_TOKENS = 24
TARGET = 1.8


def _rate(entries: Sequence[Server], node_count: int, rng: random.Random) -> float:
    clients = CLIENTS_PER_NODE * node_count
    prompts = [
        [" ".join(rng.choices(WORDS, k=PROMPT_TOKENS)) for _ in range(REQUESTS_PER_CLIENT)]
        for _ in range(clients)
    ]

    def talk(client: int) -> int:
        entry = entries[client % len(entries)]
        return sum(entry.complete(prompt, NEW_TOKENS).new_tokens for prompt in prompts[client])

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(talk, range(clients))) / (time.perf_counter() - start)


def run(setup: Setup, rounds: int) -> None:
    cores = sorted(os.sched_getaffinity(0))
    # Neighbouring numbers can be two threads of one core.
    pinned = [nodes.Node(prefix=("taskset", "-c", core)) for core in (cores[0], cores[-1])]
    flags = ["--models", setup.models, "--threads", 1]
    rng = random.Random(setup.seed)
    rates = defaultdict(list)
    with (
        nodes.serving(setup.scratch, pinned, flags, in_grid=False) as apart,
        nodes.serving(setup.scratch, pinned, flags, in_grid=True) as (entry, _),
    ):
        _rate(apart, 2, rng)
        _rate([entry], 2, rng)
        for number in range(rounds):
            ways = {
                "one": ([apart[number % 2]], 1),
                "apart": (list(apart), 2),
                "grid": ([entry], 2),
            }
            for name in rng.sample(list(ways), k=len(ways)):
                rates[name].append(_rate(*ways[name], rng))

    def ratio(name: str) -> float:
        return median(a / b for a, b in zip(rates[name], rates["one"], strict=True))

    cells = (f"{median(rates[name]):.0f} ({ratio(name):.2f})" for name in ("grid", "apart"))
    verdict = report.target(str(TARGET), ratio("grid") >= TARGET)
    report.table(
        ["", "One node", "Two in a grid", "Two in no grid", "Target"],
        [["Answer tokens/s (ratio)", f"{median(rates['one']):.0f}", *cells, verdict]],
    )
