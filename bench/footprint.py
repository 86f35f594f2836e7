"""What a server costs while it waits, and how long the first answer takes."""

import subprocess
import time
from contextlib import ExitStack
from statistics import median

from bench import report
from bench.processes import cpu_seconds, family
from bench.servers import BUILD, Server, Setup, running

SERVERS = ("Berth", "llama-server router", "Ollama")
IDLE_SECONDS = 20
MIB = 1 << 20


def _resident_mib(server: Server) -> float:
    return float(sum(process.memory_info().rss for process in family(server.pid)) / MIB)


def _idle(setup: Setup) -> tuple[list[float], list[float]]:
    with ExitStack() as stack:
        servers = [stack.enter_context(running(name, setup)) for name in SERVERS]
        time.sleep(3)
        before = [cpu_seconds(family(server.pid)) for server in servers]
        time.sleep(IDLE_SECONDS)
        used = [
            cpu_seconds(family(s.pid)) - start for s, start in zip(servers, before, strict=True)
        ]
        return [_resident_mib(s) for s in servers], [
            100 * seconds / IDLE_SECONDS for seconds in used
        ]


def _cold(setup: Setup, name: str) -> tuple[float, float]:
    with running(name, setup) as server:
        time.sleep(1)
        return 1000 * server.complete("Hello", 8).first_token, _resident_mib(server)


def run(setup: Setup, rounds: int) -> None:
    memory, cpu = _idle(setup)
    colds = [[_cold(setup, name) for name in SERVERS] for _ in range(rounds)]

    def cold_medians(part: int) -> list[str]:
        return [f"{median(row[i][part] for row in colds):.0f}" for i in range(len(SERVERS))]

    rows = [
        [
            "Idle memory, MiB",
            *(f"{value:.1f}" for value in memory),
            report.target("the router's + 15", memory[0] <= memory[1] + 15),
        ],
        [
            "Idle CPU, % of a core",
            *(f"{value:.3f}" for value in cpu),
            report.target("0.5", cpu[0] < 0.5),
        ],
        ["Cold request to first token, ms", *cold_medians(0), ""],
        ["Memory with the model loaded, MiB", *cold_medians(1), ""],
    ]
    report.table(["", *SERVERS, "Target"], rows)

    tick = float(subprocess.run([BUILD / "bench_bus"], check=True, capture_output=True).stdout)
    row = ["One artifact to 1,000 subscribers, ms", f"{tick:.3f}", report.target("1", tick < 1)]
    report.table(["Bus", "Berth", "Target"], [row])
