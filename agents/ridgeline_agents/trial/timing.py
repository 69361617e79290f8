"""The one timing loop. Runtimes supply calls that run to completion; every clock reading is here."""

import functools
import itertools
import math
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from ridgeline_agents.protocol.enums import WindowEnd

if TYPE_CHECKING:
    from concurrent.futures import Executor

Call = Callable[[], object]
# Each stream has its calls, to take in turn.
Streams = Sequence[Sequence[Call]]
Clock = Callable[[], float]
Value = TypeVar("Value")
# For the rare adapter whose runtime leaves timing its parts to the caller.
now: Clock = time.perf_counter

# A warm-up block is long enough for its median to ride over one interruption.
BLOCK_S = 0.03
# It need not outlast a GPU's rising clocks.
CPU_BLOCK_S = 0.012
# Times have settled when a block is no more than this much faster than the one before.
SETTLED_GAIN = 0.03
# Warm-up gives up after this long, and the result says so.
WARMUP_LIMIT_S = 3.0
# Most noise lies between processes, so short windows and more rounds buy the tightest interval.
WINDOW_S = 0.25
# A GPU's power counter ticks ten times a second, and the window should hold several ticks.
DEVICE_WINDOW_S = 0.5
# The fewest calls whose median survives outliers.
MIN_CALLS = 5
# Enough for any percentile that we report. It bounds what a trial stores.
MAX_CALLS = 10_000


@dataclass(frozen=True)
class Window:
    """What was timed. `duration_s` is from its start to its end by the clock, whatever `times_s` count."""

    times_s: list[float]
    calls_per_s: float
    stopped: WindowEnd
    duration_s: float
    # What a scenario measured besides, by the name of the metric.
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class WarmUp:
    """The first call's time, those of the calls after it, and whether they had stopped falling."""

    first_s: float
    times_s: list[float]
    settled: bool


def run_for(
    calls: Sequence[Call], seconds: float, min_calls: int, *, max_calls: int = MAX_CALLS, clock: Clock = now
) -> Window:
    """Call in rotation until both `seconds` and `min_calls` are reached, or `max_calls` is."""
    times: list[float] = []
    record = times.append
    began = end = clock()
    deadline = began + seconds
    for call in itertools.islice(itertools.cycle(calls), max_calls):
        start = clock()
        call()
        end = clock()
        record(end - start)
        if end >= deadline and len(times) >= min_calls:
            break
    stopped = WindowEnd.CALL_LIMIT if len(times) == max_calls else WindowEnd.WINDOW
    return Window(times, len(times) / (end - began), stopped, end - began)


@functools.cache
def _thread_of(stream: int) -> "Executor":
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and most trials have one stream

    return ThreadPoolExecutor(1, f"stream {stream}")


def on_each_stream(drive: Callable[[Sequence[Call]], Value], streams: Streams) -> list[Value]:
    """Drive all streams at once. Each always gets the same thread, and the first gets this one.

    GPU runtimes set up each thread on its first call, so a new thread would bring that cost into the window.
    """
    others = [_thread_of(index).submit(drive, calls) for index, calls in enumerate(streams) if index > 0]
    return [drive(streams[0]), *(other.result() for other in others)]


def run_together(
    streams: Streams, seconds: float, min_calls: int, clock: Clock = now, *, max_calls: int = MAX_CALLS
) -> Window:
    """One thread a stream. A finished stream keeps calling, untimed, so that no timed call runs with less company."""
    if len(streams) == 1:
        return run_for(streams[0], seconds, min_calls, max_calls=max_calls, clock=clock)
    start = threading.Barrier(len(streams))
    finished: list[None] = []  # one entry for each finished stream; appending needs no lock
    calls_each = math.ceil(max_calls / len(streams))

    def stream(calls: Sequence[Call]) -> Window:
        try:
            start.wait()
            window = run_for(calls, seconds, min_calls, max_calls=calls_each, clock=clock)
        finally:
            finished.append(None)
        while len(finished) < len(streams):
            calls[0]()
        return window

    began = clock()
    windows = on_each_stream(stream, streams)
    duration_s = clock() - began
    times = [call_s for window in windows for call_s in window.times_s]
    if any(window.stopped == WindowEnd.CALL_LIMIT for window in windows):
        # Calls this short queue for Python's lock, so streams take turns and their own rates cannot be added.
        return Window(times, len(times) / duration_s, WindowEnd.CALL_LIMIT, duration_s)
    return Window(times, sum(window.calls_per_s for window in windows), WindowEnd.WINDOW, duration_s)


def time_once(call: Call, clock: Clock = now) -> float:
    start = clock()
    call()
    return clock() - start


def warm_up(streams: Streams, clock: Clock = now, prime: bool = False, on_cpu: bool = False) -> WarmUp:
    """Run blocks until one is no longer faster than the last.

    With `prime`, every call is made once after the first, since settling may be too quick to reach them all.
    """
    first_s = time_once(streams[0][0], clock)
    if prime:
        on_each_stream(lambda calls: run_for(calls, 0, len(calls)), streams)
    times_s: list[float] = []
    deadline = clock() + WARMUP_LIMIT_S
    previous_s = first_s if first_s > BLOCK_S else math.inf  # a slow first call is a block by itself
    for count in itertools.count(1):
        block = run_together(streams, CPU_BLOCK_S if on_cpu else BLOCK_S, 1, clock)
        times_s += block.times_s
        median_s = statistics.median(block.times_s)
        settled = median_s >= previous_s * (1 - SETTLED_GAIN)
        if settled or (count > 1 and clock() > deadline):
            break
        previous_s = median_s
    return WarmUp(first_s, times_s, settled)
