"""Chooses the CPU on which a group's one-thread trials take their turns, and says whether another trial fits."""

import time

import psutil

from ridgeline_agents.machine import host
from ridgeline_agents.systems import control, facts, linux

# Long enough for a few ticks of the kernel's counters.
LOOK_S = 0.04
# A CPU counts as quiet if it was no busier than the quietest by more than this share of the time.
QUIET_MARGIN = 0.4


def _busy_s(cpus: list[int]) -> dict[int, float]:
    times = psutil.cpu_times(percpu=True)
    known = [cpu for cpu in cpus if cpu < len(times)]
    return {cpu: sum(getattr(times[cpu], kind, 0.0) for kind in host.BUSY_TIMES) for cpu in known}


def _nothing_else_is_running() -> bool:
    """Linux gives its count of threads that are running, this one included, over its count of all threads."""
    return " 1/" in (linux.read_text("/proc/loadavg") or "")


def cpu_for_round(round_number: int) -> int | None:
    """A fast CPU that is quiet now, and another each round, since each has its own speed. None if it cannot pin."""
    if not control.can_pin():
        return None
    cpus = host.fast_cpus()
    if _nothing_else_is_running():
        return cpus[round_number % len(cpus)]
    before = _busy_s(cpus)
    time.sleep(LOOK_S)
    busy = {cpu: busy_s - before[cpu] for cpu, busy_s in _busy_s(cpus).items()}
    quiet = [cpu for cpu in busy if busy[cpu] <= min(busy.values()) + QUIET_MARGIN * LOOK_S]
    return quiet[round_number % len(quiet)] if quiet else None


def free_memory_bytes() -> int:
    """What the machine has free, or a container's limit leaves."""
    free = int(psutil.virtual_memory().available)
    left = facts.memory_left_bytes()
    return free if left is None else min(free, left)
