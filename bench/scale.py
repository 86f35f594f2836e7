"""How placement and announcements grow with the grid, in a seeded simulation of the real code."""

import subprocess

from bench import report
from bench.servers import BUILD, Setup

HEADINGS = (
    "Nodes",
    "Turns",
    "Decision, µs",
    "A node's announcements/s",
    "Sent by a node, kB/s",
    "First token p90, ms",
    "Cached",
)


def run(setup: Setup, rounds: int) -> None:
    rows = []
    for nodes in (10, 100, 1000):
        command = [str(BUILD / "bench_simulation"), str(nodes), str(setup.seed)]
        rows.append([f"{nodes:,}", *subprocess.check_output(command, text=True).split()])
    report.table(HEADINGS, rows)
