"""Programs that a runtime starts to do its work. Their time and memory count as the trial's own."""

import sys
import time
from typing import Any

# Each is a `psutil.Process`. They are in the trial's process group, and so are held and killed with it.
running: list[Any] = []


def _cpu_s(helper: Any) -> float:
    if sys.platform == "linux":  # as clock_getcpuclockid gives it; psutil's ticks are longer than a slice
        return time.clock_gettime(~helper.pid << 3 | 2)
    return float(sum(helper.cpu_times()[:2]))


def cpu_s() -> float:
    """Of this process and its helpers."""
    return time.process_time() + sum(map(_cpu_s, running))


def memory_bytes() -> int:
    """What they hold now, which a server never gives back."""
    return sum(helper.memory_info().rss for helper in running)
