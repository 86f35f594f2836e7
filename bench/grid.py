"""Time to first token on eight paced nodes: Berth's placement against load balancers'."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import balancers, nodes, report, workload
from bench.servers import BUILD, MODEL_NAME, Setup
from bench.talkers import HASTE, Outcome, play
from bench.workload import Workload

PACER = BUILD.parent / "tests" / "engines" / "pacer.so"
MIXED = (1, 1, 1, 1, 2, 2, 4, 4)
WARM_UP = 12
TARGET = 0.5

BERTH = "Berth"
BERTH_EVERYWHERE = "Berth, every node an entry"
SGLANG = "sglang-router, cache-aware"
NGINX_HASH = "nginx, hash by conversation"
NGINX = {
    "nginx, round robin": balancers.ROUND_ROBIN,
    "nginx, least connections": balancers.LEAST_CONNECTIONS,
    NGINX_HASH: balancers.HASH,
}
PEERS = (*NGINX, SGLANG)
# The best of the settings tried. A threshold of 8 or less breaks conversations up.
SGLANG_FLAGS = ("--policy", "cache_aware", "--balance-abs-threshold", "12")
# The other two ignore caches, and cannot keep up once the grid is busy.
CONTENDERS = (BERTH, NGINX_HASH, SGLANG)


@dataclass(frozen=True)
class Load:
    name: str
    speeds: Sequence[int]
    share: float
    """Of the capacity: the rate at which the nodes could do the turns' least work."""
    counted: float
    routers: Sequence[str] = (BERTH, *PEERS)


MAIN = Load("Mixed nodes at 70%", MIXED, 0.7, 100, (BERTH, BERTH_EVERYWHERE, *PEERS))
LOADS = (
    MAIN,
    Load("Mixed nodes at 30%", MIXED, 0.3, 50),
    Load("Mixed nodes at 85%", MIXED, 0.85, 45, CONTENDERS),
    Load("Equal nodes at 70%", (2,) * 8, 0.7, 45, CONTENDERS),
)


@dataclass(frozen=True)
class Result:
    turns: list[Outcome]
    """Those sent in the counted time."""
    throughput: float
    """Answer tokens per second in it, with each answer spread over the time that it streamed."""

    def first_token(self, share: float) -> float:
        return _quantile([turn.first_token for turn in self.turns], share)

    def row(self) -> list[str]:
        wholes = [turn.whole for turn in self.turns]
        prompts = sum(turn.prompt_tokens for turn in self.turns)
        return [
            *(f"{1000 * self.first_token(share):.0f}" for share in (0.5, 0.9)),
            *(f"{_quantile(wholes, share):.1f}" for share in (0.5, 0.9)),
            f"{self.throughput:.0f}",
            f"{sum(turn.cached_tokens for turn in self.turns) / max(prompts, 1):.0%}",
            f"{len(self.turns)}",
            f"{sum(bool(turn.error) for turn in self.turns)}",
        ]


def _quantile(values: list[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def _tokens_between(turn: Outcome, start: float, end: float) -> float:
    first, last = turn.sent + turn.first_token, turn.sent + turn.whole + 1e-9
    overlap = min(last, end) - max(first, start)
    return turn.answer_tokens * overlap / (last - first) if overlap > 0 else 0


def _write_model(scratch: Path) -> Path:
    script = {
        "step_us": workload.STEP * 1e6,
        "stream_us": workload.STREAM * 1e6,
        "prefill_us": workload.PREFILL * 1e6,
        "parallel": workload.PARALLEL,
    }
    folder = scratch / "pacer"
    folder.mkdir(exist_ok=True)
    lines = (f"{name} {round(value)}\n" for name, value in script.items())
    (folder / f"{MODEL_NAME}.pacer").write_text("".join(lines))
    return folder


@contextmanager
def _entries(scratch: Path, router: str, load: Load, cache_tokens: int) -> Iterator[list[int]]:
    """New nodes, and the ports at which the router takes requests for them."""
    paced = [
        nodes.Node({"PACER_SPEED": str(speed * HASTE), "PACER_CACHE_TOKENS": str(cache_tokens)})
        for speed in load.speeds
    ]
    flags = ["--models", _write_model(scratch), "--plugins", PACER, "--context", 16384]
    with nodes.serving(scratch, paced, flags, in_grid=router not in PEERS) as servers:
        ports = [server.port for server in servers]
        if router in NGINX:
            weights = dict(zip(ports, load.speeds, strict=True))
            with balancers.nginx(scratch, weights, NGINX[router]) as port:
                yield [port]
        elif router == SGLANG:
            with balancers.sglang_router(scratch, ports, SGLANG_FLAGS) as port:
                yield [port]
        else:
            yield ports if router == BERTH_EVERYWHERE else ports[:1]


def draw(load: Load, seed: int) -> Workload:
    return workload.draw(seed, load.share * sum(load.speeds), WARM_UP, load.counted)


def measure(scratch: Path, router: str, load: Load, work: Workload) -> Result:
    with _entries(scratch, router, load, work.live_tokens // 4) as ports:
        outcomes = play(work, ports)
    for error in {outcome.error for outcome in outcomes} - {""}:
        print(f"{router}: {error}", file=sys.stderr)
    tokens = sum(_tokens_between(outcome, work.warm_up, work.end) for outcome in outcomes)
    return Result([turn for turn in outcomes if turn.sent >= work.warm_up], tokens / load.counted)


def run(setup: Setup, rounds: int) -> None:
    headings = ["First token p50, ms", "p90", "Whole turn p50, s", "p90", "Tokens/s", "Cached"]
    for load in LOADS:
        work = draw(load, setup.seed)
        results = {name: measure(setup.scratch, name, load, work) for name in load.routers}
        rows = [[name, *result.row()] for name, result in results.items()]
        report.table([load.name, *headings, "Turns", "Errors"], rows)
        peers = [name for name in results if name in PEERS]
        best = min(peers, key=lambda name: results[name].first_token(0.9))
        ratio = results[BERTH].first_token(0.9) / results[best].first_token(0.9)
        speed = results[BERTH].throughput / max(results[name].throughput for name in peers)
        print(f"\nBerth's p90 is {ratio:.2f} of the best peer's ({best}),", end=" ")
        print(f"at {speed:.2f} times the highest peer throughput.")
        if load is MAIN:
            print(report.target(f"{TARGET} at no lower throughput", ratio <= TARGET and speed >= 1))
