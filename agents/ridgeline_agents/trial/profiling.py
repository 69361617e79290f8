"""The profiling run: a process apart from the trials, since profiling slows a model down."""

from __future__ import annotations

from typing import Any

from ridgeline_agents.trial.main import open_session
from ridgeline_agents.trial.tensors import Feeder


def run(request: dict[str, Any]) -> list[dict[str, Any]]:
    feed = Feeder(request["inputs"]).feed()
    session, _ = open_session(request, feed, profiling=True)
    return [vars(layer) for layer in session.profile(feed, request["runs"])]
