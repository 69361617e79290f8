"""Times calls on tensors, and profiles them.

Their shapes may differ, with requests of many sizes or batches that are not full. A slice has too few calls to stand
for all sizes. So the turns then share out one pass over the calls, and each slice says what the whole pass would have
come to at the speed that the machine had during its turn.
"""

import ctypes
import platform
import random
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgeline_agents.processes.program import TurnChannel
from ridgeline_agents.protocol.enums import IoMode
from ridgeline_agents.protocol.measurements import Executed, Layer, Slice
from ridgeline_agents.scenarios import WarmSession, scenario_of
from ridgeline_agents.trial import requests, slices, timing
from ridgeline_agents.trial.loading import LocalModel, open_session
from ridgeline_agents.trial.slices import MOST_TURNS, SLICE_S, Sliced, Slicer, Turns, settled_call_s
from ridgeline_agents.trial.tensors import Feed, Feeder
from ridgeline_agents.trial.timing import MAX_CALLS, Call, Streams, WarmUp, Window, run_together, time_once

# One pass over a trial's calls takes about this long.
PASS_S = 1.2
# Three trials of so many calls give a p99.
MOST_CALLS = 256
# The calls' inputs are all held at once, and count in the trial's memory.
MOST_FEED_BYTES = 2**26
# A batch that is not full runs as it is up to this size, and above it is padded to a power of two.
EXACT_BATCHES = 8
# New shapes are called twice, to see what their first call costs, until the second calls have taken this long.
COMPARING_S = 0.15

# On logarithmic scales, a parabola follows a fixed cost that gives way to a linear or a quadratic one.
CURVE_DEGREE = 2

# The size and the seconds of each call of one turn.
Turn = Sequence[tuple[int, float]]
# Where glibc keeps the SSE status register in a floating-point environment, and its flag for a denormal operand.
MXCSR = 7
DENORMAL_OPERAND = 0x2


@dataclass(frozen=True)
class Mix:
    """Each stream has the same calls, in a random order. `sizes` says how large each is."""

    streams: Streams
    sizes: list[int]


def smaller_batches(batch: int) -> list[int]:
    powers_of_two = [2**power for power in range(batch.bit_length())]
    return sorted(size for size in {*range(1, EXACT_BATCHES + 1), *powers_of_two} if size < batch)


def _shapes_of(feed: Feed) -> tuple[tuple[int, ...], ...]:
    return tuple(array.shape for array in feed.values())


def as_slices(turns: Sequence[Turn], disturbed: Sequence[bool | None], stream_count: int) -> list[Slice]:
    sizes, times_s = np.array([call for turn in turns for call in turn]).T
    degree = min(CURVE_DEGREE, len(set(sizes)) - 1)
    middle = np.log(sizes).mean()
    curve = np.polyfit(np.log(sizes) - middle, np.log(times_s), degree) if degree else [np.log(times_s).mean()]

    def slowdown(turn: Turn) -> float:
        """How long its calls took over what calls of their sizes took in the whole trial."""
        its_sizes, its_times_s = np.array(turn).T
        return float(its_times_s.sum() / np.exp(np.polyval(curve, np.log(its_sizes) - middle)).sum())

    factors = [slowdown(turn) for turn in turns]
    steady_s = [call_s / factor for turn, factor in zip(turns, factors, strict=True) for _, call_s in turn]
    median_ms, calls_per_s = 1e3 * statistics.median(steady_s), stream_count / statistics.fmean(steady_s)
    return [
        Slice(median_ms=median_ms * factor, calls_per_s=calls_per_s / factor, disturbed=lost_a_core)
        for factor, lost_a_core in zip(factors, disturbed, strict=True)
    ]


def _share_out(channel: TurnChannel, mix: Mix, average: Streams, call_s: float) -> Sliced:
    """`average` has a call of average size for each stream, on which each turn settles. It takes about `call_s`."""
    stream_count, each_turn = len(mix.streams), len(mix.sizes) // MOST_TURNS
    repeats = max(1, int(min(SLICE_S / call_s, MAX_CALLS / MOST_TURNS / stream_count) / each_turn))
    turns: list[Turn] = []
    slicer, best_s = Slicer(), call_s
    while channel.wait_for_turn():
        first = len(turns) * each_turn % len(mix.sizes)
        its_own = slice(first, first + each_turn)
        best_s = min(best_s, settled_call_s(average, best_s))
        window = slicer.time(partial(run_together, [calls[its_own] for calls in mix.streams], 0, each_turn * repeats))
        turns.append(list(zip(mix.sizes[its_own] * repeats * stream_count, window.times_s, strict=True)))
    sliced = slicer.joined()
    return replace(sliced, slices=as_slices(turns, [timed.disturbed for timed in sliced.slices], stream_count))


def _denormals_seen(clear: bool = False) -> bool | None:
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


class Trial:
    def __init__(self, model: LocalModel) -> None:
        self._model = model
        self._feeder = Feeder(model.inputs)
        self._feeds = [self._feeder.average_feed()] if self._feeder.varies else self._feeder.rotation()
        # For requests of many sizes, and for batches that are not full.
        self._mix: Mix | None = None
        self._smaller: dict[int, Streams] = {}
        self._seen = {_shapes_of(self._feeds[0])}
        self._first_and_second_s: list[tuple[float, float]] = []
        self.figures: dict[str, float] = {}

    def load(self) -> float:
        self._session, load_s = open_session(self._model, self._feeds[0])
        return load_s

    def warm_up(self) -> WarmUp:
        session, settings = self._session, self._model.settings
        stream_count = getattr(session, "streams", settings.streams)  # a runtime may choose
        self._streams = [[session.bind(stream, feed) for feed in self._feeds] for stream in range(stream_count)]
        _denormals_seen(clear=True)
        # With device IO each call has its own buffers, and on first use it allocates them or captures its CUDA graph.
        warm = timing.warm_up(self._streams, prime=settings.io == IoMode.DEVICE, on_cpu=bool(settings.threads))
        self._call_s = warm.times_s[-1]
        self._bind_other_shapes()
        return warm

    def _bound(self, feed: Feed) -> list[Call]:
        """A call for each stream. Every shape is called once before it is timed, and what that costs is kept apart."""
        calls = [self._session.bind(stream, feed) for stream in range(len(self._streams))]
        is_new = _shapes_of(feed) not in self._seen
        self._seen.add(_shapes_of(feed))
        if is_new or self._model.settings.io == IoMode.DEVICE:
            first_s, *_ = [time_once(call) for call in calls]
            if is_new and sum(second_s for _, second_s in self._first_and_second_s) < COMPARING_S:
                self._first_and_second_s.append((first_s, time_once(calls[0])))
        return calls

    def _mixed(self, batch: int, share: float) -> Mix:
        """`share` is the part of a trial's time and memory to spend. Each turn gets a whole number of calls."""
        feeder, places, sizes = self._feeder, [0], [batch]
        if feeder.varies:
            call_s = self._call_s * batch / feeder.batch
            feed_bytes = max(sum(array.nbytes for array in self._feeds[0].values()), 1)
            affordable = share * min(PASS_S / call_s, MOST_FEED_BYTES / feed_bytes, MOST_CALLS)
            all_sizes = feeder.call_sizes(batch)
            places = requests.spread_over(all_sizes, max(int(affordable / MOST_TURNS), 1) * MOST_TURNS, random.random())
            random.shuffle(places)
            sizes = all_sizes[places].tolist()
        calls = {place: self._bound(feeder.feed(place * batch, batch)) for place in dict.fromkeys(places)}
        return Mix([[calls[place][stream] for place in places] for stream in range(len(self._streams))], sizes)

    def _bind_other_shapes(self) -> None:
        batch = self._feeder.batch
        if self._feeder.varies:
            self._mix = self._mixed(batch, share=1)
        if self._model.partial_batches:
            self._smaller = {size: self._mixed(size, share=1 / size).streams for size in smaller_batches(batch)}
        if self._first_and_second_s:
            first_s, second_s = map(statistics.fmean, zip(*self._first_and_second_s, strict=True))
            self.figures = {"new_shape_ms": 1e3 * first_s, "known_shape_ms": 1e3 * second_s}

    def run_unbroken(self, window_s: float) -> Window:
        settings = self._model.settings
        streams = self._mix.streams if self._mix else self._streams
        return scenario_of(vars(settings)).drive(WarmSession(streams, settings, window_s, self._call_s, self._smaller))

    def met_denormals(self) -> bool | None:
        is_telling = len(self._streams) == 1 and not getattr(self._session, "makes_denormals", False)
        return _denormals_seen() if is_telling else None  # each thread has its own flag

    def take_turns(self, channel: TurnChannel) -> Sliced:
        if self._mix:
            return _share_out(channel, self._mix, self._streams, self._call_s)
        return slices.take_turns(channel, self._streams, self._call_s)

    def executed(self) -> Executed:
        return self._session.executed()

    def outputs(self, calls: list[list[int]], tokens: int) -> list[Feed]:
        return [self._session.outputs(self._feeder.feed_of(samples)) for samples in calls]


def profile(model: LocalModel, calls: int, turns: Turns) -> list[Layer]:
    feed = Feeder(model.inputs).average_feed()
    session, _ = open_session(model, feed, profiling=True)
    turns.wait_for_first()
    return session.profile(feed, calls)
