"""The work that people really give a server, where scheduling and caching decide the time."""

import argparse
from pathlib import Path

from bench.servers import Setup
from bench.work import agents, batch, leave, pause, requests, rewrite, swap
from bench.work.contest import Contest

ROUNDS = 3
SUITES = {
    "agents": agents.run,
    "swap": swap.run,
    "rewrite": rewrite.run,
    "prose": rewrite.run_prose,
    "batch": batch.run,
    "pause": pause.run,
    "leave": leave.run,
    "requests": requests.run,
}


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(f"for {', '.join(SUITES)}").add_argument
    add("--scale", type=float, default=1, help="multiplies the sizes of prompts and replies")
    add("--streams", type=int, default=8, help="in agents and batch; 32 has the GPU's target")
    add("--servers", default="", metavar="REGEX", help="run only those whose whole name matches")
    add("--also", action="append", default=[], metavar="FLAGS", help="one more llama-server")
    add("--json", type=Path, metavar="FILE", help="add the results to it, for bench.plot")


def run(setup: Setup, args: argparse.Namespace) -> None:
    rounds = args.rounds or ROUNDS
    contest = Contest(setup, rounds, args.scale, args.streams, args.servers, args.also, args.json)
    for name, suite in SUITES.items():
        if args.only in (None, name):
            suite(contest)
