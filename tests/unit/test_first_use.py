"""A runtime sets up each binding and each thread on first use, as for a CUDA graph. None of that may be timed."""

import threading

import numpy as np
import pytest

from ridgeline_agents.protocol.measurements import Executed
from ridgeline_agents.scenarios import arrivals
from ridgeline_agents.trial import main as trial
from ridgeline_agents.trial import timing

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
    samples = {"path": "samples.npy", "member": None, "axis": 0}
    port = {"name": "x", "dtype": "float32", "shape": [1, 4], "batch_axis": 0, "fill": {"rule": "normal"}}
    settings = {"runtime": "onnxruntime", "io": "device", "streams": streams, **pace}
    trial.run({"inputs": [port | {"samples": samples}], "settings": settings, "window_s": 0.01})
    assert (session.late, len(session.seen)) == ([], SAMPLES * streams)
