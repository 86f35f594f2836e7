"""Gives several servers the same work, in rounds."""

import random
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench.servers import Server, Setup, running
from bench.work import chat

Sample = dict[str, float]
"""One round's figures, by their headings."""
Samples = dict[str, list[Sample]]
"""By contender."""


@dataclass(frozen=True)
class Contender:
    name: str
    program: str
    flags: Sequence[object] = ()
    variables: dict[str, str] = field(default_factory=dict)


BERTH = Contender("Berth", "Berth")
PLAIN_BERTH = Contender("Berth, no speculation", "Berth", (), {"BERTH_SPECULATE": "false"})
LLAMA = Contender("llama-server", "llama-server")
OLLAMA = Contender("Ollama", "Ollama")


def tuned(flags: str) -> Contender:
    return Contender(f"{LLAMA.name} {flags}", LLAMA.program, shlex.split(flags))


def ollama_with_room(tokens: int) -> dict[str, str]:
    """Ollama cuts a prompt that is too long for its default context, and says nothing."""
    return {"OLLAMA_CONTEXT_LENGTH": str(tokens)} if tokens > 4096 else {}


@dataclass(frozen=True)
class Contest:
    setup: Setup
    rounds: int
    scale: float
    streams: int
    servers: str
    also: Sequence[str]
    json: Path | None

    def sized(self, tokens: int) -> int:
        return max(2, round(tokens * self.scale))

    def tuned(self, *candidates: str) -> list[Contender]:
        return [tuned(flags) for flags in (*candidates, *self.also)]

    def chosen(self, contenders: Sequence[Contender]) -> list[Contender]:
        return [c for c in contenders if re.fullmatch(self.servers or ".*", c.name)]

    @contextmanager
    def started(self, contender: Contender) -> Iterator[Server]:
        """With the model loaded, and nothing of use in its cache."""
        with running(
            contender.program, self.setup, *contender.flags, **contender.variables
        ) as server:
            chat.ask(server, [chat.user("Hello")], 4)
            time.sleep(0.5)
            yield server

    def interleave(
        self, contenders: Sequence[Contender], measure: Callable[[Contender, random.Random], Sample]
    ) -> Samples:
        """A round has its own order, and its own seed, which all its contenders get."""
        contenders = self.chosen(contenders)
        samples: Samples = {contender.name: [] for contender in contenders}
        rng = random.Random(self.setup.seed)
        seeds = [rng.getrandbits(32) for _ in range(self.rounds)]
        for seed in seeds:
            for contender in rng.sample(contenders, k=len(contenders)):
                sample = measure(contender, random.Random(seed))
                samples[contender.name].append(sample)
                figures = ", ".join(f"{value:.5g}" for value in sample.values())
                print(f"{contender.name}: {figures}", file=sys.stderr)
        return samples

    def play(
        self, contenders: Sequence[Contender], measure: Callable[[Server, random.Random], Sample]
    ) -> Samples:
        """Each runs alone and newly started, so that no round leaves anything to the next."""

        def start_and_measure(contender: Contender, rng: random.Random) -> Sample:
            with self.started(contender) as server:
                return measure(server, rng)

        return self.interleave(contenders, start_and_measure)
