"""The profiling run: a process apart from the trials, since profiling slows a model down."""

from __future__ import annotations

from dataclasses import dataclass

from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol.measurements import Layer
from ridgeline_agents.trial.loading import LocalModel, open_session
from ridgeline_agents.trial.slices import Turns
from ridgeline_agents.trial.tensors import Feeder


@dataclass(frozen=True)
class ProfileRequest:
    model: LocalModel
    calls: int
    # If set, it loads while the others of its group do, and then waits for its turn.
    turns: Turns | None = None


PROGRAM = Program(__name__, ProfileRequest, list[Layer])


def run(request: ProfileRequest) -> list[Layer]:
    feed = Feeder(request.model.inputs).average_feed()
    session, _ = open_session(request.model, feed, profiling=True)
    if request.turns:
        request.turns.wait_for_first()
    return list(session.profile(feed, request.calls))
