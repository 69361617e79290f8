"""Chooses and binds the calls of a trial whose shapes differ: requests of many sizes, or batches that are not full."""

from __future__ import annotations

import random
import statistics
from dataclasses import dataclass

from ridgeline_agents.protocol.enums import IoMode
from ridgeline_agents.runtimes import Session
from ridgeline_agents.trial import requests
from ridgeline_agents.trial.loading import LocalModel
from ridgeline_agents.trial.slices import MOST_TURNS, Streams
from ridgeline_agents.trial.tensors import Feed, Feeder
from ridgeline_agents.trial.timing import Call, time_once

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


class Mixer:
    """Every shape is called once before it is timed. What that first sight costs is kept apart, in `figures`."""

    def __init__(self, session: Session, model: LocalModel, feeder: Feeder, average: Feed, stream_count: int) -> None:
        """`average` is the feed on which the session was warmed up."""
        self._session = session
        self._feeder = feeder
        self._stream_count = stream_count
        # With device IO each call has buffers of its own, which its first use sets up.
        self._primes_every_call = model.settings.io == IoMode.DEVICE
        self._feed_bytes = max(sum(array.nbytes for array in average.values()), 1)
        self._seen = {_shapes_of(average)}
        self._first_and_second_s: list[tuple[float, float]] = []

    def _call_count(self, call_s: float, share: float) -> int:
        """A whole number for each turn."""
        affordable = share * min(PASS_S / call_s, MOST_FEED_BYTES / self._feed_bytes, MOST_CALLS)
        return max(int(affordable / MOST_TURNS), 1) * MOST_TURNS

    def _bound(self, feed: Feed) -> list[Call]:
        """A call for each stream."""
        calls = [self._session.bind(stream, feed) for stream in range(self._stream_count)]
        is_new = _shapes_of(feed) not in self._seen
        self._seen.add(_shapes_of(feed))
        if is_new or self._primes_every_call:
            first_s, *_ = [time_once(call) for call in calls]
            if is_new and sum(second_s for _, second_s in self._first_and_second_s) < COMPARING_S:
                self._first_and_second_s.append((first_s, time_once(calls[0])))
        return calls

    def mix(self, batch: int, call_s: float, share: float = 1) -> Mix:
        """`call_s` is the time of an average call, and `share` the part of a trial's time and memory to spend."""
        places, sizes = [0], [batch]
        if self._feeder.varies:
            all_sizes = self._feeder.call_sizes(batch)
            places = requests.spread_over(all_sizes, self._call_count(call_s, share), random.random())
            random.shuffle(places)
            sizes = all_sizes[places].tolist()
        calls = {place: self._bound(self._feeder.feed(place * batch, batch)) for place in dict.fromkeys(places)}
        return Mix([[calls[place][stream] for place in places] for stream in range(self._stream_count)], sizes)

    @property
    def figures(self) -> dict[str, float]:
        if not self._first_and_second_s:
            return {}
        first_s, second_s = zip(*self._first_and_second_s, strict=True)
        return {"new_shape_ms": 1e3 * statistics.fmean(first_s), "known_shape_ms": 1e3 * statistics.fmean(second_s)}
