"""How long a server goes on working for a client that left during its prefill."""

import random
import time
from collections.abc import Sequence
from statistics import mean

import psutil

from bench.processes import cpu_seconds, family
from bench.servers import Server
from bench.work import chat, filler
from bench.work.contest import BERTH, LLAMA, Contest, Sample
from bench.work.results import Goal, publish

PROMPT = 3500
SPANS = ((0.05, 0.3), (0.3, 0.55), (0.55, 0.8))
"""A round leaves once in each of these parts of the prefill."""
TICK, QUIET = 0.01, 0.5
BUSY = 0.25
"""Of a core."""
TO_IDLE = "Mean time to idle, ms"


def _until_idle(processes: Sequence[psutil.Process]) -> float:
    """To the end of the last busy tick, and one tick at least."""
    start = before = time.perf_counter()
    last_busy, used = start + TICK, cpu_seconds(processes)
    while before - last_busy < QUIET:
        time.sleep(TICK)
        now, total = time.perf_counter(), cpu_seconds(processes)
        if total - used > BUSY * (now - before):
            last_busy = now
        before, used = now, total
    return last_busy - start


def _leave(server: Server, prompt: str, moment: float) -> tuple[float, float]:
    """The time to idle, and the cores that were busy until the client left."""
    processes = family(server.pid)
    before = cpu_seconds(processes)
    with chat.sent(server, [chat.user(prompt)], 64):
        time.sleep(moment)
        cores = (cpu_seconds(processes) - before) / moment
    return _until_idle(processes), cores


def run(contest: Contest) -> None:
    tokens = contest.sized(PROMPT)
    # Every server is left at the same moments, so one prefill sets them for all.
    with contest.started(LLAMA) as server:
        prompt = filler.task(random.Random(0), tokens)
        prefill = chat.ask(server, [chat.user(prompt)], 1).first_token

    def measure(server: Server, rng: random.Random) -> Sample:
        leavings = [
            _leave(server, filler.task(rng, tokens), prefill * rng.uniform(*span)) for span in SPANS
        ]
        return {
            TO_IDLE: 1000 * mean(seconds for seconds, _ in leavings),
            "Longest, ms": 1000 * max(seconds for seconds, _ in leavings),
            "Cores busy before": min(cores for _, cores in leavings),
        }

    candidates = contest.tuned("-b 128")
    samples = contest.play([BERTH, LLAMA, *candidates], measure)
    goals = [Goal(TO_IDLE, [LLAMA], 10), Goal(TO_IDLE, candidates)]
    publish(contest, f"A client leaves a {tokens:,}-token prefill", samples, goals)
