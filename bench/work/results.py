"""A suite's medians, Berth's ratios to the others, and whether they meet their targets."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import median

from bench import report
from bench.work.contest import BERTH, Contender, Contest, Samples

PROMPT_TOKENS = "Prompt tokens"
NEW_TOKENS = "New tokens"
TOLERANCE = 0.05


@dataclass(frozen=True)
class Goal:
    figure: str
    """Its heading. More is better if it ends in "/s", and otherwise less."""
    peers: Sequence[Contender]
    """The best of them counts."""
    target: float | None = None
    """How many times better Berth should be."""


@dataclass(frozen=True)
class Ratio:
    against: str
    times: float
    target: float | None
    is_met: bool | None


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _times_better(samples: Samples, figure: str, peer: str) -> float:
    pairs = zip(samples[BERTH.name], samples[peer], strict=True)
    ratio = median(ours[figure] / theirs[figure] for ours, theirs in pairs)
    return ratio if figure.endswith("/s") else 1 / ratio


def _ratio(samples: Samples, goal: Goal) -> Ratio | None:
    peers = [peer.name for peer in goal.peers if peer.name in samples]
    if BERTH.name not in samples or not peers:
        return None
    times, peer = min((_times_better(samples, goal.figure, peer), peer) for peer in peers)
    return Ratio(peer, times, goal.target, times >= goal.target if goal.target else None)


def _unequal_work(medians: dict[str, dict[str, float]]) -> list[str]:
    ours = medians.get(BERTH.name, {})
    return [
        f"{name} had {theirs[count] / ours[count]:.2f} of Berth's {count.lower()}"
        for name, theirs in medians.items()
        for count in (PROMPT_TOKENS, NEW_TOKENS)
        if count in ours and abs(theirs[count] / ours[count] - 1) > TOLERANCE
    ]


def publish(
    contest: Contest, work: str, samples: Samples, goals: Sequence[Goal], doubts: Sequence[str] = ()
) -> None:
    if not samples:
        return
    headings = list(next(iter(samples.values()))[0])
    medians = {
        name: {heading: median(sample[heading] for sample in rounds) for heading in headings}
        for name, rounds in samples.items()
    }
    rows = [[name, *map(_number, figures.values())] for name, figures in medians.items()]
    report.table([work, *headings], rows)

    ratios = [(goal.figure, ratio) for goal in goals if (ratio := _ratio(samples, goal))]
    rows = [
        [
            figure,
            ratio.against,
            f"{ratio.times:.2f}",
            report.target(f"{ratio.target:.3g}", bool(ratio.is_met)) if ratio.target else "",
        ]
        for figure, ratio in ratios
    ]
    if rows:
        report.table(["Berth's", "Against", "Times better", "Target"], rows)
    doubts = [*doubts, *_unequal_work(medians)]
    for doubt in doubts:
        print(f"\nIN DOUBT: {doubt}.", flush=True)

    if contest.json:
        saved = json.loads(contest.json.read_text()) if contest.json.exists() else {}
        for figure in dict.fromkeys(goal.figure for goal in goals):
            saved[f"{work}. {figure}"] = {
                "model": contest.setup.model.resolve().name,
                "rounds": {name: [s[figure] for s in rounds] for name, rounds in samples.items()},
                "ratios": [asdict(ratio) for of, ratio in ratios if of == figure],
                "doubts": doubts,
            }
        contest.json.write_text(json.dumps(saved, indent=1) + "\n")
