"""A runtime sets up each binding and each thread on first use, as for a CUDA graph. None of that may be timed."""

import threading
import time

import numpy as np
import pytest

from graphs import sampled
from ridgeline_agents.protocol.enums import Arrivals, IoMode
from ridgeline_agents.protocol.measurements import Executed
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.scenarios import arrivals
from ridgeline_agents.trial import main as trial
from ridgeline_agents.trial import timing
from ridgeline_agents.trial.loading import LocalModel

SAMPLES = 32


class Capturing:
    """Notes each first use, and whether the timed window had begun."""

    def __init__(self):
        self.seen, self.late, self.warm = set(), [], False

    def bind(self, stream, feed):
        binding = object()

        def call():
            use = (binding, threading.current_thread())
            if use not in self.seen and self.warm:
                self.late.append(use)
            self.seen.add(use)

        return call

    def executed(self):
        return Executed("1", None, "")


def local_model(settings, inputs):
    return LocalModel(path="", adapter="", target="", settings=settings, inputs=inputs)


@pytest.mark.parametrize("streams", [1, 2])
@pytest.mark.parametrize("pace", [{}, {"idle_ms": 1}, {"offered_rate": 2000}], ids=str)
def test_nothing_is_first_used_inside_the_window(monkeypatch, streams, pace):
    session = Capturing()

    def shortest_warm_up(block, first_s, clock):
        times_s = block(0, 1).times_s
        session.warm = True
        return times_s, True

    monkeypatch.setattr(timing, "_settle", shortest_warm_up)
    monkeypatch.setattr(arrivals, "LOAD_S", 0.05)
    monkeypatch.setattr(trial, "open_session", lambda request, feed: (session, 0.0))
    np.save("samples.npy", np.zeros((SAMPLES, 4), np.float32))
    settings = Settings(io=IoMode.DEVICE, streams=streams, **pace)
    trial.run(trial.TrialRequest(local_model(settings, sampled("samples.npy", (1, 4), SAMPLES)), window_s=0.01))
    assert (session.late, len(session.seen)) == ([], SAMPLES * streams)


def test_under_load_the_sensors_window_is_as_long_as_the_load_whatever_the_batch(monkeypatch):
    monkeypatch.setattr(arrivals, "LOAD_S", 0.05)
    monkeypatch.setattr(trial, "open_session", lambda request, feed: (Capturing(), 0.0))
    np.save("samples.npy", np.zeros((SAMPLES, 4), np.float32))
    settings = Settings(batch=8, offered_rate=2000, arrivals=Arrivals.PACED)
    started_at = time.monotonic()
    reply = trial.run(trial.TrialRequest(local_model(settings, sampled("samples.npy", (8, 4), SAMPLES)), 0.01))
    batches = len(reply.timing.times_ms) / 8
    assert started_at < reply.window_began_at < reply.window_ended_at
    assert reply.window_ended_at - reply.window_began_at == pytest.approx(batches / reply.timing.calls_per_s)
