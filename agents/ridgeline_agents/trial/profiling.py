"""The profiling run: a process apart from the trials, since profiling slows a model down."""

from __future__ import annotations

from dataclasses import dataclass

from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol.decoders import Lengths
from ridgeline_agents.protocol.measurements import Layer
from ridgeline_agents.trial.loading import LocalModel, open_decoder, open_session
from ridgeline_agents.trial.slices import Turns
from ridgeline_agents.trial.tensors import Feeder
from ridgeline_agents.trial.token_loop import Generation


@dataclass(frozen=True)
class ProfileRequest:
    model: LocalModel
    calls: int
    # If set, it loads while the others of its group do, and then waits for its turn.
    turns: Turns | None = None


PROGRAM = Program(__name__, ProfileRequest, list[Layer])


def _of_decoding(request: ProfileRequest) -> list[Layer]:
    """Of steps from the middle of a generation."""
    model = request.model
    session, _ = open_decoder(model, profiling=True)
    if request.turns:
        request.turns.wait_for_first()
    lengths = Lengths.of(model.settings)
    runs = max(1, min(request.calls, lengths.generate - 2))
    past = max(1, lengths.mean_past - runs // 2 - 1)
    generation = Generation(session, model, Lengths(depth=0, prompt=past, generate=runs + 2))
    generation.start()
    return generation.sequences.cache.profile(generation.advance, runs)


def run(request: ProfileRequest) -> list[Layer]:
    if request.model.decoder:
        return _of_decoding(request)
    feed = Feeder(request.model.inputs).average_feed()
    session, _ = open_session(request.model, feed, profiling=True)
    if request.turns:
        request.turns.wait_for_first()
    return list(session.profile(feed, request.calls))
