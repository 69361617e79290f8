"""A runtime sets up each binding and each thread on first use, as for a CUDA graph. None of that may be timed."""

import gc
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from graphs import sampled
from ridgeline_agents.protocol.enums import Arrivals, IoMode
from ridgeline_agents.protocol.measurements import Executed
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.scenarios import arrivals
from ridgeline_agents.trial import main, timing
from ridgeline_agents.trial.loading import LocalModel
from ridgeline_agents.workloads.calls import trial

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


@pytest.fixture
def run_unbroken(monkeypatch):
    """Runs a trial in this process, with its one turn given at once."""
    monkeypatch.setattr(arrivals, "LOAD_S", 0.05)
    np.save("samples.npy", np.zeros((SAMPLES, 4), np.float32))
    turns = SimpleNamespace(cpu=None, wait_for_first=lambda: SimpleNamespace(wait_for_turn=lambda: False))

    def run(session, settings):
        monkeypatch.setattr(trial, "open_session", lambda model, feed: (session, 0.0))
        inputs = sampled("samples.npy", (settings.batch, 4), SAMPLES)
        model = LocalModel(path="", adapter=__name__, target="", settings=settings, inputs=inputs)
        return main.run(main.TrialRequest(model=model, turns=turns, window_s=0.01, sliced=False))

    yield run
    gc.enable()


@pytest.mark.parametrize("streams", [1, 2])
@pytest.mark.parametrize("pace", [{}, {"idle_ms": 1}, {"offered_rate": 2000}], ids=str)
def test_nothing_is_first_used_inside_the_window(monkeypatch, run_unbroken, streams, pace):
    session = Capturing()

    def shortest_warm_up(streams, warm_up=timing.warm_up, **how):
        warm = warm_up(streams, **how)
        session.warm = True
        return warm

    monkeypatch.setattr(timing, "BLOCK_S", 0)
    monkeypatch.setattr(timing, "SETTLED_GAIN", 1)
    monkeypatch.setattr(timing, "warm_up", shortest_warm_up)
    run_unbroken(session, Settings(io=IoMode.DEVICE, streams=streams, **pace))
    assert (session.late, len(session.seen)) == ([], SAMPLES * streams)


def test_under_load_the_sensors_window_is_as_long_as_the_load_whatever_the_batch(run_unbroken):
    started_at = time.monotonic()
    reply = run_unbroken(Capturing(), Settings(batch=8, offered_rate=2000, arrivals=Arrivals.PACED))
    batches = len(reply.timing.times_ms) / 8
    assert started_at < reply.window_began_at < reply.window_ended_at
    assert reply.window_ended_at - reply.window_began_at == pytest.approx(batches / reply.timing.calls_per_s)
