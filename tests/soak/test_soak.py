"""Streams are checked token by token while machines are killed, frozen, cut off and drained.

SOAK_FAULTS and SOAK_SEED choose the run. `pytest -s` shows its figures."""

import os
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import faults
import psutil
import pytest
from harness import wait_until
from lan import LanGrid
from network import Network
from reader import Reader

FAULTS = int(os.environ.get("SOAK_FAULTS", 30))
SEED = int(os.environ.get("SOAK_SEED", 1))
READERS = 14


@pytest.fixture
def grid(tmp_path):
    with closing(Network()) as network, closing(LanGrid(tmp_path, network)) as machines:
        yield machines


def leases(machine):
    models = machine.daemon.loaded().values()
    streams = machine.nodes().values()
    return sum(model["running"] + model["waiting"] for model in models) + sum(
        node["streamsSent"] + node["streamsReceived"] for node in streams
    )


def strays(machine):
    """Its processes that are neither the daemon nor the worker of a loaded model."""
    own = {machine.daemon.process.pid, *(m["workerPid"] for m in machine.daemon.loaded().values())}
    found = {worker.pid for worker in machine.daemon.workers()}
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("BERTH_HOME") == str(machine.home):
            found.add(process.pid)
    return found - own


def holdings(machine):
    daemon = psutil.Process(machine.daemon.process.pid)
    return Counter(descriptors=daemon.num_fds(), threads=daemon.num_threads())


def memory(machine):
    return f"{psutil.Process(machine.daemon.process.pid).memory_info().rss >> 20} MiB"


def settle(grid):
    """A node may still be benched, but each is in touch with all."""
    wait_until(lambda: all("announcement" in n for m in grid.machines for n in m.nodes().values()))
    wait_until(lambda: not any(leases(machine) or strays(machine) for machine in grid.machines))


def report(planned, saboteur, readers, seconds):
    print(f"\n{FAULTS} faults from seed {SEED} in {seconds:.0f} s")
    for kind, count in sorted(Counter(fault.kind for fault in planned).items()):
        print(f"{count:8} {kind}, {saboteur.hits.count(kind)} of them under a stream")
    for name, count in sorted(sum((r.outcomes + r.counts for r in readers), Counter()).items()):
        print(f"{count:8} {name}")
    back = saboteur.recoveries
    print(f"back in the grid: median {statistics.median(back):.2f} s, longest {max(back):.1f} s")
    print(f"longest pause in a stream: {max(reader.longest_pause for reader in readers):.1f} s")


def test_streams_come_through_faults_whole_and_nothing_leaks(grid):
    # One daemon of each sort lives through the whole run, so that what it leaks adds up.
    victims = [faults.Victim(grid.add(f"work{n}"), serves=True, restarts=n > 0) for n in range(5)]
    victims += [faults.Victim(grid.add(f"door{n}"), serves=False, restarts=n > 0) for n in range(2)]
    for victim in victims:
        if victim.serves:
            victim.machine.add_pacer("p", step_us=30_000, parallel=4)
        victim.start()
    grid.await_meeting()
    for victim in victims:
        assert victim.machine.daemon.chat("p", max_tokens=1).status_code == 200
    settle(grid)
    survivors = [victim.machine for victim in victims if not victim.restarts]
    before = [(machine, holdings(machine), memory(machine)) for machine in survivors]

    planned = faults.plan(victims, FAULTS, SEED)
    saboteur = faults.Saboteur(grid.network, victims)
    readers = [Reader(victims, f"{SEED} {number}") for number in range(READERS)]
    over = threading.Event()
    start = time.monotonic()
    with ThreadPoolExecutor(READERS) as pool:
        readings = [pool.submit(reader.run, over) for reader in readers]
        try:
            saboteur.run(planned, has_failed=lambda: any(each.done() for each in readings))
        finally:
            over.set()
    for reading in readings:
        reading.result()
    report(planned, saboteur, readers, time.monotonic() - start)

    outcomes = sum((reader.outcomes for reader in readers), Counter())
    errors = sum(count for outcome, count in outcomes.items() if outcome.startswith("error"))
    assert outcomes["done after a move"] > max(FAULTS / 4, errors)
    settle(grid)
    # Either of two nodes may be the one that dials, so each peer may cost one connection more.
    spare = Counter(descriptors=2 * len(victims), threads=len(victims))
    for machine, held, size in before:
        wait_until(lambda: holdings(machine) <= held + spare)  # noqa: B023
        print(machine.name, dict(held), size, "->", dict(holdings(machine)), memory(machine))
