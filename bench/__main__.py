"""`make bench`. Run it on a machine that is otherwise idle."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from bench import footprint, grid, hop, one_stream, scale, two_nodes, work
from bench.servers import BUILD, ROOT, Setup

ROUNDS = 7
SUITES = {
    "one-stream": one_stream.run,
    "footprint": footprint.run,
    "grid": grid.run,
    "two-nodes": two_nodes.run,
    "hop": hop.run,
    "scale": scale.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="llama.cpp's bin folder")
    parser.add_argument("--model", type=Path, help="a GGUF file (default: the tests' model)")
    parser.add_argument(
        "--rounds",
        type=int,
        help=f"default: {ROUNDS}, or {work.ROUNDS} for {', '.join(work.SUITES)}",
    )
    parser.add_argument("--seed", type=int, default=1, help="of the workloads")
    parser.add_argument("--only", choices=[*SUITES, *work.SUITES])
    parser.add_argument("--threads", type=int, default=0, help="default: each server's own")
    work.add_options(parser)
    args = parser.parse_args()

    model = args.model or next((ROOT / ".deps" / "home" / "models").rglob("*.gguf"))
    cpu = json.loads(subprocess.check_output([BUILD / "berth", "hardware", "--json"]))["cpu"]
    print(f"{model.name} on {cpu['name']}, {cpu['cores']} cores")
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(
            args.peers, Path(scratch), args.threads or cpu["cores"], args.seed, args.threads
        )
        setup.models.mkdir()
        setup.model.symlink_to(model.resolve())
        for name, suite in SUITES.items():
            if args.only in (None, name):
                suite(setup, args.rounds or ROUNDS)
        work.run(setup, args)


if __name__ == "__main__":
    main()
