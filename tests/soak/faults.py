"""What the soak does to machines. The seed fixes each fault's kind, victim and length."""

import contextlib
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psutil
from harness import wait_until

PEER_TIMEOUT = 0.8
AT_ONCE = 3
SHORT, LONG, NO_TIME = (0.1, 0.6), (1.1, 1.8), (0, 0)

# How often each kind comes, and how long it lasts in peer timeouts.
KINDS = {
    "kill": (25, NO_TIME),
    "kill_worker": (20, NO_TIME),
    "short_freeze": (12, SHORT),
    "long_freeze": (13, LONG),
    "short_partition": (5, SHORT),
    "long_partition": (10, LONG),
    "pair_partition": (8, LONG),
    "drain": (7, NO_TIME),
}


class Victim:
    """A machine, and what the readers need to know of its troubles."""

    def __init__(self, machine, serves, restarts):
        self.machine = machine
        self.name = machine.name
        self.serves = serves
        self.restarts = restarts
        self.is_down = False
        self.stops = Counter()
        self.streams = set()  # Those that enter here or run here, as their readers last heard.
        self.claim = threading.Lock()

    def start(self):
        flags = ("--peer-timeout-seconds", PEER_TIMEOUT, "--drain-seconds", 20)
        self.machine.start(*flags, shares=self.serves)
        self.is_down = False

    def can_suffer(self, kind):
        return self.restarts if kind in ("kill", "drain") else self.serves or kind != "kill_worker"


@dataclass
class Fault:
    kind: str
    victim: Victim
    other: Victim
    seconds: float


def plan(victims, count, seed):
    chance = random.Random(seed)
    # Each kind comes once first, so that a short run has them all.
    kinds = [*KINDS, *chance.choices(list(KINDS), [w for w, _ in KINDS.values()], k=count)]
    faults = []
    for kind in kinds[:count]:
        able = [victim for victim in victims if victim.can_suffer(kind)]
        recent = [fault.victim for fault in faults[-AT_ONCE:]]
        victim = chance.choice([victim for victim in able if victim not in recent] or able)
        other = chance.choice([other for other in victims if other.serves != victim.serves])
        faults.append(Fault(kind, victim, other, PEER_TIMEOUT * chance.uniform(*KINDS[kind][1])))
    return faults


class Saboteur:
    def __init__(self, network, victims):
        self.network = network
        self.victims = victims
        self.cuts = Counter()
        self.cuts_lock = threading.Lock()
        self.hits = []  # The kind of each fault that found a stream at its victim.
        self.recoveries = []

    def restart(self, fault):
        victim = fault.victim
        victim.is_down = True
        victim.stops[fault.kind] += 1
        assert victim.machine.daemon.process.poll() is None, victim.machine.daemon.log
        (victim.machine.kill if fault.kind == "kill" else victim.machine.daemon.stop)()
        victim.machine.daemon.http.close()
        victim.start()

    def kill_worker(self, fault):
        for worker in fault.victim.machine.daemon.workers():
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()

    def freeze(self, fault):
        fault.victim.machine.freeze()
        time.sleep(fault.seconds)
        fault.victim.machine.thaw()

    def partition(self, fault):
        """Two faults may cut one wire, which heals when both are over."""
        others = [fault.other] if fault.kind == "pair_partition" else self.victims
        host = fault.victim.machine.host
        wires = {o.machine.host: frozenset((fault.victim, o)) for o in others if o != fault.victim}
        with self.cuts_lock:
            self.cuts.update(wires.values())
            self.network.cut(host, *wires)
        time.sleep(fault.seconds)
        with self.cuts_lock:
            self.cuts.subtract(wires.values())
            if free := [other for other, wire in wires.items() if not self.cuts[wire]]:
                self.network.heal(host, *free)

    def is_back(self, victim):
        """It is in touch with as many others as cannot be under a fault."""
        present = [node for node in victim.machine.nodes().values() if "announcement" in node]
        time.sleep(0.03)
        return len(present) > len(self.victims) - AT_ONCE - 1

    def strike(self, fault):
        acts = {"kill": self.restart, "drain": self.restart, "kill_worker": self.kill_worker}
        act = acts.get(fault.kind, self.freeze if "freeze" in fault.kind else self.partition)
        with fault.victim.claim:
            patience = time.monotonic() + 1
            wait_until(lambda: fault.victim.streams or time.monotonic() > patience)
            if fault.victim.streams:
                self.hits.append(fault.kind)
            act(fault)
            over = time.monotonic()
            wait_until(lambda: self.is_back(fault.victim))
            self.recoveries.append(time.monotonic() - over)

    def run(self, faults, has_failed):
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(lambda fault: has_failed() or self.strike(fault), faults))
