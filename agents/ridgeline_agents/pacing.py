"""Timing when calls do not follow each other at once: after idle gaps, and under arrivals at a set rate."""

from __future__ import annotations

import itertools
import random
import threading
import time
from collections.abc import Sequence

from ridgeline_agents.protocol import Settings
from ridgeline_agents.timing import MAX_CALLS, MIN_CALLS, Call, Window, now, on_each_stream, time_once

# Long enough for a queue to build if it is going to.
LOAD_S = 3.0


def run_idle(streams: Sequence[Sequence[Call]], gap_s: float, seconds: float) -> Window:
    """The gaps are outside each call's time, and inside the rate."""
    count, began = min(max(MIN_CALLS, int(seconds / gap_s)), 50), now()

    def stream(calls: Sequence[Call]) -> list[float]:
        times = []
        for call in itertools.islice(itertools.cycle(calls), count):
            time.sleep(gap_s)
            times.append(time_once(call))
        return times

    times = [call_s for found in on_each_stream(stream, streams) for call_s in found]
    return Window(times, len(times) / (now() - began), "window")


def arrival_times(rate: float, count: int, arrivals: str, draw: random.Random) -> list[float]:
    gaps = (draw.expovariate(rate) if arrivals == "poisson" else 1 / rate for _ in range(count))
    return list(itertools.accumulate(gaps))


def run_offered(streams: Sequence[Sequence[Call]], batch: int, rate: float, arrivals: str) -> Window:
    """A call starts when its batch is full and a stream is free. Each sample is timed from when it was due."""
    batches = max(MIN_CALLS, min(int(LOAD_S * rate), MAX_CALLS) // batch)
    due = arrival_times(rate, batches * batch, arrivals, random.Random())
    waiting, taking, began = iter(range(batches)), threading.Lock(), now()

    def stream(calls: Sequence[Call]) -> list[float]:
        times: list[float] = []
        for call in itertools.cycle(calls):
            with taking:
                index = next(waiting, None)
            if index is None:
                break
            samples = due[index * batch : (index + 1) * batch]
            time.sleep(max(0.0, began + samples[-1] - now()))
            call()
            ended = now() - began
            times += [ended - arrived for arrived in samples]
        return times

    times = [sample_s for found in on_each_stream(stream, streams) for sample_s in found]
    return Window(times, batches / (now() - began), "window")


def run_paced(streams: Sequence[Sequence[Call]], settings: Settings, window_s: float) -> Window:
    if settings.offered_rate:
        return run_offered(streams, settings.batch, settings.offered_rate, settings.arrivals or "poisson")
    return run_idle(streams, settings.idle_ms / 1e3, window_s)
