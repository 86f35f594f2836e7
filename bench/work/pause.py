"""How long a running stream stands still when someone else's long prompt arrives."""

import random
import time
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise

from bench.servers import Server
from bench.work import chat, filler
from bench.work.contest import BERTH, LLAMA, Contest, Sample
from bench.work.results import PROMPT_TOKENS, Goal, publish

PROMPT = 4000
LEAD, STREAM = 16, 3000
"""The running stream's tokens: before the prompt arrives, and at most."""
PAUSE = "Longest pause, ms"
PREFILL = "That prefill, ms"


def run(contest: Contest) -> None:
    tokens = contest.sized(PROMPT)

    def measure(server: Server, rng: random.Random) -> Sample:
        short, long = ([chat.user(filler.task(rng, size))] for size in (32, tokens))
        arrivals: list[float] = []
        newcomer: Future[chat.Answer] | None = None
        with ThreadPoolExecutor(1) as pool, chat.sent(server, short, STREAM) as connection:
            for _ in filter(chat.text_of, chat.events(connection)):
                arrivals.append(time.perf_counter())
                if len(arrivals) == LEAD:
                    newcomer = pool.submit(chat.ask, server, long, 1)
                if newcomer and newcomer.done():
                    answer = newcomer.result()
                    break
            else:
                raise RuntimeError(f"{server.name}'s stream ended before the prefill")
        return {
            PAUSE: 1000 * max(b - a for a, b in pairwise(arrivals[LEAD - 1 :])),
            PREFILL: 1000 * answer.first_token,
            "Pieces streamed meanwhile": len(arrivals) - LEAD,
            PROMPT_TOKENS: answer.prompt_tokens,
        }

    candidates = contest.tuned("-b 128")
    samples = contest.play([BERTH, LLAMA, *candidates], measure)
    goals = [Goal(PAUSE, [LLAMA], 10), Goal(PREFILL, [LLAMA], 1 / 1.15)]
    goals += [Goal(PAUSE, candidates), Goal(PREFILL, candidates)]
    publish(contest, f"A {tokens:,}-token prompt joins a stream", samples, goals)
