"""The reference run: one sample a call, on the CPU."""

from __future__ import annotations

import os
from typing import Any

from ridgeline_agents.trial.main import open_session
from ridgeline_agents.trial.tensors import Feeder, save_outputs


def run(request: dict[str, Any]) -> dict[str, Any]:
    """The first sample runs again at the end, which shows whether the outputs are random."""
    feeder, samples = Feeder(request["inputs"]), request["samples"]
    session, _ = open_session(request, feeder.feed())
    calls = [session.outputs(feeder.feed(sample)) for sample in [*samples, samples[0]]]
    save_outputs(os.path.join(request["folder"], "outputs.npz"), calls)
    return {}
