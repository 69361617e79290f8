"""Times calls in slices: short turns, between which the process is held still while others take theirs."""

from __future__ import annotations

import contextlib
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ridgeline_agents.processes import helpers
from ridgeline_agents.processes.program import TurnChannel
from ridgeline_agents.protocol.enums import WindowEnd
from ridgeline_agents.protocol.measurements import Slice
from ridgeline_agents.systems import control
from ridgeline_agents.trial.timing import MAX_CALLS, Streams, Window, run_together

THREADS_FOLDER = "/proc/{}/task"
# Ray's timers and the kernel's housekeeping stay under this share of a slice.
LOST_SHARE = 0.05

# Short enough that neighbouring slices see one machine, and long enough for the median of a few calls.
SLICE_S = 0.012
# A neighbour's turn empties the caches and lets clocks fall. So a slice begins with untimed calls, in blocks this long.
SETTLE_BLOCK_S = 0.003
# It has settled when a block is within this share of the best so far, or gains less than this on the block before.
SETTLED_WITHIN = 0.015
# A cache that the weights only just fit takes about eight calls to fill.
MOST_SETTLE_BLOCKS = 10
# A call longer than this is its own slice, since refilling a cache is then about 1% of it.
LONG_CALL_S = 0.03
# More would add little, since most of the noise that is left lies between processes.
MOST_TURNS = 16


def _queued_s() -> float | None:
    """How long this process's threads have waited for a core, in all. None where the system does not say."""
    waits_ns = []
    for folder in map(THREADS_FOLDER.format, ["self", *(helper.pid for helper in helpers.running)]):
        for thread in os.listdir(folder) if os.path.isdir(folder) else ():
            # A thread may end between the listing and the reading.
            with contextlib.suppress(OSError), open(f"{folder}/{thread}/schedstat", "rb") as counters:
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
        return cls(wall_s=time.perf_counter(), cpu_s=helpers.cpu_s(), queued_s=queued_s)


def lost_a_core(before: Counters, after: Counters) -> bool | None:
    """Whether other work took a core from this process between the two. None where it cannot be told."""
    if sys.platform != "linux" or before.queued_s is None or after.queued_s is None:
        return None
    wall_s = after.wall_s - before.wall_s
    cores = len(os.sched_getaffinity(0))
    # Its threads also wait for each other, so no more is blamed on others than the time that it left them.
    left_to_others_s = cores * wall_s - (after.cpu_s - before.cpu_s)
    lost_s = min(after.queued_s - before.queued_s, left_to_others_s)
    return lost_s > LOST_SHARE * wall_s


@dataclass(frozen=True)
class Turns:
    """How a child takes turns: through the `channel` with that number, and on one `cpu` if that is set."""

    channel: int
    cpu: int | None = None

    def wait_for_first(self) -> TurnChannel:
        """The members of a group all start at once. What is timed, loading included, must come after this."""
        channel = TurnChannel(self.channel)
        channel.wait_for_turn()
        if self.cpu is not None:  # before loading, so that the weights lie in the memory nearest to it
            control.pin(self.cpu)
        return channel


@dataclass(frozen=True)
class Sliced:
    """All of a process's slices. `window` joins them, and `cpu_s` is the processor time of the turns."""

    slices: list[Slice]
    window: Window
    calls_by_turn: list[int]
    cpu_s: float


class Slicer:
    """Keeps what a process times in its turns, from now on."""

    def __init__(self) -> None:
        self.slices: list[Slice] = []
        self._windows: list[Window] = []
        self._cpu_before_s = helpers.cpu_s()

    def time(self, run: Callable[[], Window]) -> Window:
        before = Counters.now()
        window = run()
        disturbed = lost_a_core(before, Counters.now())
        median_ms = statistics.median(window.times_s) * 1e3
        self.slices.append(Slice(median_ms=median_ms, calls_per_s=window.calls_per_s, disturbed=disturbed))
        self._windows.append(window)
        return window

    def joined(self) -> Sliced:
        cpu_s, windows = helpers.cpu_s() - self._cpu_before_s, self._windows
        duration_s = sum(window.duration_s for window in windows)
        calls = sum(window.calls_per_s * window.duration_s for window in windows)
        times_s = [call_s for window in windows for call_s in window.times_s]
        whole = Window(times_s, calls / duration_s, WindowEnd.SLICES, duration_s)
        return Sliced(self.slices, whole, [len(window.times_s) for window in windows], cpu_s)


def _rotated(streams: Streams, places: int) -> Streams:
    return [[*calls[places % len(calls) :], *calls[: places % len(calls)]] for calls in streams]


def settle(block_s: Callable[[], float], best_s: float) -> float:
    """Run blocks, each of which returns the time of its typical call, until that is as short as it will get."""
    previous_s = math.inf
    for _ in range(MOST_SETTLE_BLOCKS):
        call_s = block_s()
        if call_s <= best_s * (1 + SETTLED_WITHIN) or call_s >= previous_s * (1 - SETTLED_WITHIN):
            break
        previous_s = call_s
    return call_s


def settled_call_s(streams: Streams, best_s: float) -> float:
    """Make the untimed calls with which a turn begins. Returns the time of the last, or `best_s` if none is needed."""
    if best_s >= LONG_CALL_S:
        return best_s
    return settle(lambda: statistics.median(run_together(streams, SETTLE_BLOCK_S, 1).times_s), best_s)


def take_turns(channel: TurnChannel, streams: Streams, call_s: float) -> Sliced:
    """Time a slice in each turn that the agent gives. `call_s` is about how long a call takes."""
    slicer, calls_made, best_s = Slicer(), 0, call_s
    while channel.wait_for_turn():
        # A slice may be a single call, so each goes on with the sample at which the last one ended.
        calls = _rotated(streams, calls_made)
        settled_call_s(_rotated(calls, -1), best_s)
        window = slicer.time(partial(run_together, calls, SLICE_S, 1, max_calls=MAX_CALLS // MOST_TURNS))
        best_s = min(best_s, statistics.median(window.times_s))
        calls_made += len(window.times_s) // len(streams)
    return slicer.joined()
