"""Prefill and decode of one stream through HTTP, against the bare engine."""

import json
import random
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from bench import report
from bench.servers import Server, Setup, running

SERVERS = ("Berth", "llama-server", "Ollama")
ENGINE = "llama-bench"
TARGET = 0.95
# Each is one token in any common vocabulary.
WORDS = "the of and to in is that for it with as was on be by at this have from or".split()  # noqa: SIM905


@dataclass(frozen=True)
class Work:
    name: str
    prompt_tokens: int
    new_tokens: int
    """0 times the prefill; more times the decode."""


WORKS = (
    Work("Prefill, 512 tokens", 512, 0),
    Work("Prefill, 2,048 tokens", 2048, 0),
    Work("Decode, 128 tokens", 16, 128),
    Work("Decode, 128 tokens after 2,048", 2048, 128),
)


def _engine_rate(setup: Setup, work: Work) -> float:
    sizes = {"-p": work.prompt_tokens, "-n": 0}
    if work.new_tokens:
        sizes = {"-p": 0, "-n": work.new_tokens, "-d": work.prompt_tokens}
    options = sizes | {"-r": 1, "-t": setup.threads}
    command = [str(setup.peers / ENGINE), "-m", str(setup.model), "-o", "json"]
    command += [str(part) for option in options.items() for part in option]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    return float(json.loads(output)[0]["avg_ts"])


def _server_rate(server: Server, work: Work, rng: random.Random) -> float:
    # Ollama cannot be told to ignore the end of the text, so ask again if it comes early.
    while True:
        words = rng.choices(WORDS, k=work.prompt_tokens - 12)
        result = server.complete(" ".join(words) + "\n1, 2, 3, 4,", max(work.new_tokens, 1))
        if not work.new_tokens:
            return result.prompt_tokens / result.end
        if result.new_tokens == work.new_tokens:
            return (result.new_tokens - 1) / (result.end - result.first_token)


def run(setup: Setup, rounds: int) -> None:
    rng = random.Random(1)
    rates: dict[tuple[Work, str], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        # The bare engine does not guess either.
        servers = {
            name: stack.enter_context(running(name, setup, BERTH_SPECULATE="false"))
            for name in SERVERS
        }
        for work in WORKS:
            # As llama-bench does by itself.
            for server in servers.values():
                _server_rate(server, work, rng)
            # Short runs are noisier, and cheap.
            for _ in range(rounds if work.prompt_tokens > 1024 else 3 * rounds):
                for name in rng.sample([ENGINE, *SERVERS], k=len(SERVERS) + 1):
                    rate = (
                        _engine_rate(setup, work)
                        if name == ENGINE
                        else _server_rate(servers[name], work, rng)
                    )
                    rates[work, name].append(rate)

    def ratio(work: Work, name: str) -> float:
        return median(a / b for a, b in zip(rates[work, name], rates[work, ENGINE], strict=True))

    rows = [
        [
            work.name,
            f"{median(rates[work, ENGINE]):.0f}",
            *(f"{median(rates[work, name]):.0f} ({ratio(work, name):.2f})" for name in SERVERS),
            report.target(str(TARGET), ratio(work, "Berth") >= TARGET),
        ]
        for work in WORKS
    ]
    report.table(["Tokens/s (ratio to the engine)", ENGINE, *SERVERS, "Target"], rows)
