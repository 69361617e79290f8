"""Samples arrive at a set rate. A call starts when its batch is full and a stream is free."""

from __future__ import annotations

import itertools
import random
import statistics
import threading
import time
from collections.abc import Sequence

from ridgeline_agents.protocol.enums import Arrivals, WindowEnd
from ridgeline_agents.scenarios.scenario import Scenario, WarmSession
from ridgeline_agents.trial.timing import MAX_CALLS, MIN_CALLS, Call, Window, now, on_each_stream, time_once

# Long enough for a queue to build if it is going to.
LOAD_S = 3.0


def arrival_times(rate: float, count: int, arrivals: str | None, draw: random.Random) -> list[float]:
    gaps = (1 / rate if arrivals == Arrivals.PACED else draw.expovariate(rate) for _ in range(count))
    return list(itertools.accumulate(gaps))


def drive(session: WarmSession) -> Window:
    """Each sample is timed from when it was due. The calls alone are timed too, as `service_ms`."""
    batch, rate = session.settings.batch, session.settings.offered_rate
    assert rate
    batches = max(MIN_CALLS, min(int(LOAD_S * rate), MAX_CALLS) // batch)
    due = arrival_times(rate, batches * batch, session.settings.arrivals, random.Random())
    waiting, taking, began = iter(range(batches)), threading.Lock(), now()
    calls_s: list[float] = []

    def stream(calls: Sequence[Call]) -> list[float]:
        times_s: list[float] = []
        for call in itertools.cycle(calls):
            with taking:
                index = next(waiting, None)
            if index is None:
                break
            samples = due[index * batch : (index + 1) * batch]
            time.sleep(max(0.0, began + samples[-1] - now()))
            calls_s.append(time_once(call))
            ended = now() - began
            times_s += [ended - arrived for arrived in samples]
        return times_s

    times_s = [sample_s for found in on_each_stream(stream, session.streams) for sample_s in found]
    duration_s = now() - began
    figures = {"service_ms": 1e3 * statistics.median(calls_s)}
    return Window(times_s, batches / duration_s, WindowEnd.WINDOW, duration_s, figures)


SCENARIO = Scenario(
    title="an offered load", axis="offered_rate", main_metric="latency_ms", drive=drive, latency_includes_waiting=True
)
