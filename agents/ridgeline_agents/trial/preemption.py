"""Tells whether other work took a core from this process during a stretch of time."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from dataclasses import dataclass

THREADS_FOLDER = "/proc/self/task"
# Ray's timers and the kernel's housekeeping stay under this share of a slice.
LOST_SHARE = 0.05


def _queued_s() -> float | None:
    """How long this process's threads have waited for a core, in all. None where the system does not say."""
    waits_ns = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(THREADS_FOLDER):
            # A thread may end between the listing and the reading.
            with contextlib.suppress(OSError), open(f"{THREADS_FOLDER}/{thread}/schedstat", "rb") as counters:
                _running_ns, waiting_ns, _timeslices = counters.read().split()
                waits_ns.append(int(waiting_ns))
    return sum(waits_ns) / 1e9 if waits_ns else None


@dataclass(frozen=True)
class Counters:
    wall_s: float
    cpu_s: float
    queued_s: float | None

    @classmethod
    def now(cls) -> Counters:
        queued_s = _queued_s()
        return cls(wall_s=time.perf_counter(), cpu_s=time.process_time(), queued_s=queued_s)


def lost_a_core(before: Counters, after: Counters) -> bool | None:
    """None where it cannot be told."""
    if sys.platform != "linux" or before.queued_s is None or after.queued_s is None:
        return None
    wall_s = after.wall_s - before.wall_s
    cores = len(os.sched_getaffinity(0))
    # Its threads also wait for each other, so no more is blamed on others than the time that it left them.
    left_to_others_s = cores * wall_s - (after.cpu_s - before.cpu_s)
    lost_s = min(after.queued_s - before.queued_s, left_to_others_s)
    return lost_s > LOST_SHARE * wall_s
