"""What a server and its children use."""

import time
from collections.abc import Sequence

import psutil


def family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    """From each one's CPU clock, since clock ticks are too coarse. Python has no
    clock_getcpuclockid, so this numbers the clock as Linux does."""
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)
