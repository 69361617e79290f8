"""The trial process: load one model, time it, and say what ran."""

from __future__ import annotations

import gc
import time
from dataclasses import dataclass

from ridgeline_agents.errors import failing_as
from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol.enums import IoMode
from ridgeline_agents.protocol.environment import ProcessConditions
from ridgeline_agents.protocol.measurements import Executed, Timing
from ridgeline_agents.runtimes import Session
from ridgeline_agents.scenarios import scenario_of
from ridgeline_agents.scenarios.scenario import WarmSession
from ridgeline_agents.trial import control, process, timing
from ridgeline_agents.trial.loading import LocalModel, open_session
from ridgeline_agents.trial.tensors import Feed, Feeder, save_outputs

# The warm-up is kept to show how times settle; its start is the interesting part.
WARMUP_CALLS_KEPT = 200


@dataclass(frozen=True)
class OutputsToSave:
    """After the timing, make one call that starts at each of `first_samples`, and save the outputs to `path`."""

    path: str
    first_samples: list[int]


@dataclass(frozen=True)
class TrialRequest:
    model: LocalModel
    window_s: float
    outputs: OutputsToSave | None = None


@dataclass(frozen=True, kw_only=True)
class TrialReply:
    timing: Timing
    executed: Executed
    conditions: ProcessConditions
    # When the timed window began and ended, by `time.monotonic`, which the agent's sensors read too.
    window_began_at: float
    window_ended_at: float
    # The processor time that this process used.
    cpu_s: float


PROGRAM = Program(__name__, TrialRequest, TrialReply)


def run(request: TrialRequest) -> TrialReply:
    feeder = Feeder(request.model.inputs)
    feeds = feeder.rotation()
    session, load_s = open_session(request.model, feeds[0])
    with failing_as(f"{request.model.settings.runtime} could not run the model"):
        streams = _bind(session, feeds, request.model.settings.streams)
        measured, began_at, ended_at = _time(streams, request, load_s)
        if request.outputs:  # from the very session that was timed
            calls = [session.outputs(feeder.feed(first)) for first in request.outputs.first_samples]
            save_outputs(request.outputs.path, calls)
        return TrialReply(
            timing=measured,
            executed=session.executed(),
            conditions=process.conditions(),
            window_began_at=began_at,
            window_ended_at=ended_at,
            cpu_s=time.process_time(),
        )


def _bind(session: Session, feeds: list[Feed], streams_asked: int) -> list[list[timing.Call]]:
    """For each stream, a call for each feed."""
    count = getattr(session, "streams", streams_asked)  # a runtime may choose
    return [[session.bind(stream, feed) for feed in feeds] for stream in range(count)]


def _time(streams: list[list[timing.Call]], request: TrialRequest, load_s: float) -> tuple[Timing, float, float]:
    """Warm up, and let the scenario drive the calls. Returns the timing, and when its window began and ended."""
    settings = request.model.settings
    gc.disable()
    control.denormals_seen(clear=True)
    # With device IO each call has its own buffers, and on first use it allocates them or captures its CUDA graph.
    warm = timing.warm_up(streams, prime=settings.io == IoMode.DEVICE)
    warm_session = WarmSession(streams, settings, window_s=request.window_s, call_s=warm.times_s[-1])
    window = scenario_of(vars(settings)).drive(warm_session)
    ended_at = time.monotonic()
    denormals = control.denormals_seen() if len(streams) == 1 else None  # each thread has its own flag
    measured = Timing(
        load_ms=load_s * 1e3,
        first_ms=warm.first_s * 1e3,
        warmup_ms=[call_s * 1e3 for call_s in warm.times_s[:WARMUP_CALLS_KEPT]],
        settled=warm.settled,
        times_ms=[call_s * 1e3 for call_s in window.times_s],
        calls_per_s=window.calls_per_s,
        stopped=window.stopped,
        peak_memory_mb=process.peak_memory_mb(),
        control_ms=control.control_ms(),
        denormals=denormals,
        figures=window.figures,
    )
    return measured, ended_at - window.duration_s, ended_at
