"""Two small measurements that a trial takes once it is warm, to help explain it."""

from __future__ import annotations

import ctypes
import platform
import sys
from functools import partial

import numpy as np

from ridgeline_agents.trial import timing

# Long enough for a thousand products, and short beside a window.
CONTROL_S = 0.01
# Small enough that every BLAS keeps it on one thread and in the cache.
CONTROL_SIDE = 60
# Where glibc keeps the SSE status register in a floating-point environment, and its flag for a denormal operand.
MXCSR = 7
DENORMAL_OPERAND = 0x2


def control_ms() -> float:
    """The time of a fixed matrix product, which no runtime or model changes."""
    a, b, out = np.random.default_rng(0).random((3, CONTROL_SIDE, CONTROL_SIDE), np.float32)
    window = timing.run_for([partial(np.dot, a, b, out)], CONTROL_S, timing.MIN_CALLS)
    tenth_percentile_s = sorted(window.times_s)[len(window.times_s) // 10]  # as `check` takes the model's calls
    return tenth_percentile_s * 1e3


def denormals_seen(clear: bool = False) -> bool | None:
    """Whether this thread has met a denormal number since the last `clear`. The processor itself keeps the flag."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return None
    library = ctypes.CDLL(None)
    state = (ctypes.c_uint32 * 8)()
    library.fegetenv(state)
    seen = bool(state[MXCSR] & DENORMAL_OPERAND)
    if clear:
        state[MXCSR] &= ~DENORMAL_OPERAND
        library.fesetenv(state)
    return seen
