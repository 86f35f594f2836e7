"""Draws the ratios that `python -m bench --json FILE` wrote, as one SVG bar plot."""

import argparse
import json
import math
from html import escape
from pathlib import Path
from textwrap import shorten

WIDTH, LEFT, RIGHT, ROW, TOP = 860, 330, 720, 20, 50
# It brings its own background, since a page's theme need not be the system's.
STYLE = """
svg { --paper: #ffffff; --ink: #1f2328; --rule: #d1d9e0; --met: #0969da; --missed: #bc4c00;
  --other: #818b98; font: 13px sans-serif }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --rule: #3d444d; --met: #4493f8; --missed: #f0883e }
}
text { fill: var(--ink) } .work { font-weight: bold } .paper { fill: var(--paper) }
.rule { stroke: var(--rule) } .tie { stroke: var(--ink) } .target { stroke: var(--ink);
  stroke-width: 3 }
.met { fill: var(--met) } .missed { fill: var(--missed) } .other { fill: var(--other) }
"""
CAPTION = "How many times better Berth is, on a log scale. A tick marks the target."


def _text(x: float, y: float, text: str, anchor: str = "start", kind: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" class="{kind}">{escape(text)}</text>'


def _upright(x: float, top: float, bottom: float, kind: str) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" class="{kind}"/>'


def draw(path: Path) -> str:
    works = {name: work["ratios"] for name, work in json.loads(path.read_text()).items()}
    works = {name: ratios for name, ratios in works.items() if ratios}
    values = [
        r[key] or 1 for ratios in works.values() for r in ratios for key in ("times", "target")
    ]
    least, most = math.log(min(0.5, *values)), math.log(max(2, *values))

    def x(times: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log(times) - least) / (most - least)

    shapes, y = [], TOP
    for name, ratios in works.items():
        y += ROW + 6
        shapes.append(_text(12, y, name, kind="work"))
        for ratio in ratios:
            y += ROW
            kind = {True: "met", False: "missed", None: "other"}[ratio["is_met"]]
            start, end = sorted((x(1), x(ratio["times"])))
            size = f'width="{max(end - start, 1):.1f}" height="13"'
            shapes.append(f'<rect x="{start:.1f}" y="{y - 11}" {size} class="{kind}"/>')
            shapes.append(_text(24, y, shorten(ratio["against"], 46, placeholder=" …")))
            shapes.append(_text(RIGHT + 60, y, f"{ratio['times']:.2f}", "end"))
            if ratio["target"]:
                shapes.append(_upright(x(ratio["target"]), y - 13, y + 4, "target"))
                shapes.append(_text(RIGHT + 70, y, kind))

    axis = [_text(12, 22, CAPTION)]
    for times in (0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 50, 100, 1000):
        if least <= math.log(times) <= most:
            axis.append(_upright(x(times), TOP + 6, y + 8, "tie" if times == 1 else "rule"))
            axis.append(_text(x(times), TOP, f"{times:g}", "middle"))
    size = f'width="{WIDTH}" height="{y + ROW}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + ROW}" {size}>'
    paper = f'<rect {size} class="paper"/>'
    return "\n".join([head, f"<style>{STYLE}</style>", paper, *axis, *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.plot", description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    args = parser.parse_args()
    args.svg.write_text(draw(args.json))


if __name__ == "__main__":
    main()
