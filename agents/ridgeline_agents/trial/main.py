"""The trial process: load one model, time it, and say what ran. What a call is comes from its workload."""

import gc
import importlib
import os
import platform
import re
import time
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from ridgeline_agents.errors import failing_as
from ridgeline_agents.processes import helpers
from ridgeline_agents.processes.program import Program, TurnChannel
from ridgeline_agents.protocol.devices import ProcessConditions
from ridgeline_agents.protocol.enums import WindowEnd
from ridgeline_agents.protocol.measurements import Executed, Layer, Timing
from ridgeline_agents.protocol.workload import workload_of
from ridgeline_agents.systems import facts
from ridgeline_agents.trial import timing
from ridgeline_agents.trial.loading import LocalModel
from ridgeline_agents.trial.slices import Sliced, Turns
from ridgeline_agents.trial.tensors import Feed, save_outputs
from ridgeline_agents.trial.timing import WarmUp, Window

# The warm-up is kept to show how times settle; its start is the interesting part.
WARMUP_CALLS_KEPT = 200
# Long enough for a thousand products, and short beside a window.
CONTROL_S = 0.01
# Small enough that every BLAS keeps it on one thread and in the cache.
CONTROL_SIDE = 60
# Variables that change how fast a runtime is, and hold no secret.
TUNING_VARIABLES = re.compile(
    r"(OMP|GOMP|KMP|MKL|OPENBLAS|TBB|ONEDNN|DNNL|MLAS|ORT|OV|VK|OCL|CUDA|CUDNN|CUBLAS|NVIDIA_TF32|ZE|SYCL|MALLOC)_"
    r"(?!.*(TELEMETRY|TOKEN|SECRET|PASSWORD|KEY))"
)


class Trial(Protocol):
    """In a workload's `trial.py`, beside its `profile`.

    It is made from a `LocalModel` while the others of its group start, and its steps follow in this order.
    """

    # What its warm-up measured besides, by the name of the metric.
    figures: dict[str, float]

    def load(self) -> float:
        """Returns the seconds that the runtime took."""

    def warm_up(self) -> WarmUp: ...

    def run_unbroken(self, window_s: float) -> Window:
        """As its scenario drives it."""

    def met_denormals(self) -> bool | None:
        """Whether a call has so far. None if that cannot be told."""

    def take_turns(self, channel: TurnChannel) -> Sliced: ...

    def executed(self) -> Executed: ...

    def outputs(self, calls: list[list[int]], tokens: int) -> list[Feed]:
        """What `OutputsToSave` asks for."""


@dataclass(frozen=True)
class OutputsToSave:
    """After the timing, make a call on each list of samples, and save the outputs to `path`.

    Where a sample's outputs come token by token, save those of so many `tokens`.
    """

    path: str
    calls: list[list[int]]
    tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class TrialRequest:
    """Its first turn is for loading, warming up, and an unbroken window of `window_s`.

    If it is `sliced`, its times are those of its later turns. The window then serves only the sensors, and may be 0.
    """

    model: LocalModel
    turns: Turns
    window_s: float
    sliced: bool
    outputs: OutputsToSave | None = None


@dataclass(frozen=True, kw_only=True)
class TrialReply:
    timing: Timing
    executed: Executed
    conditions: ProcessConditions
    # When the unbroken window began and ended, by `time.monotonic`, which the agent's sensors read too.
    window_began_at: float
    window_ended_at: float
    # The processor time of the turns that its times are from.
    cpu_s: float
    # How many of the timed calls each slice had.
    calls_by_turn: list[int]


@dataclass(frozen=True)
class ProfileRequest:
    model: LocalModel
    calls: int
    turns: Turns


TRIAL = Program(__name__, TrialRequest, TrialReply)
PROFILE = Program(f"{__name__}:profile", ProfileRequest, list[Layer])


def _control_ms() -> float:
    """The time of a fixed matrix product, which no runtime or model changes."""
    a, b, out = np.random.default_rng(0).random((3, CONTROL_SIDE, CONTROL_SIDE), np.float32)
    window = timing.run_for([partial(np.dot, a, b, out)], CONTROL_S, timing.MIN_CALLS)
    tenth_percentile_s = sorted(window.times_s)[len(window.times_s) // 10]  # as `check` takes the model's calls
    return tenth_percentile_s * 1e3


def _conditions() -> ProcessConditions:
    return ProcessConditions(
        python=platform.python_version(),
        numpy=np.__version__,
        niceness=os.nice(0) if hasattr(os, "nice") else None,
        variables={name: value for name, value in os.environ.items() if TUNING_VARIABLES.match(name)},
    )


def _in_ms(times_s: list[float]) -> list[float]:
    return [time_s * 1e3 for time_s in times_s]


def _measure(trial: Trial, request: TrialRequest, channel: TurnChannel) -> TrialReply:
    cpu_before_s = helpers.cpu_s()
    load_s = trial.load()
    gc.disable()
    warm = trial.warm_up()
    unbroken = trial.run_unbroken(request.window_s) if request.window_s else Window([], 0.0, WindowEnd.WINDOW, 0.0)
    ended_at = time.monotonic()
    denormals = trial.met_denormals()
    control_ms = _control_ms()
    if request.sliced:
        timed = trial.take_turns(channel)
    else:
        timed = Sliced([], unbroken, [], helpers.cpu_s() - cpu_before_s)
        channel.wait_for_turn()  # there is no other, but this tells the agent that nothing more is timed
    peak_bytes = helpers.memory_bytes() or facts.peak_memory_bytes()
    measured = Timing(
        load_ms=load_s * 1e3,
        first_ms=warm.first_s * 1e3,
        warmup_ms=_in_ms(warm.times_s[:WARMUP_CALLS_KEPT]),
        settled=warm.settled,
        times_ms=_in_ms(timed.window.times_s),
        calls_per_s=timed.window.calls_per_s,
        stopped=timed.window.stopped,
        peak_memory_mb=peak_bytes / 1e6 if peak_bytes else None,
        control_ms=control_ms,
        denormals=denormals,
        figures=timed.window.figures | trial.figures,
        slices=timed.slices,
        cpu=request.turns.cpu,
    )
    return TrialReply(
        timing=measured,
        executed=trial.executed(),
        conditions=_conditions(),
        window_began_at=ended_at - unbroken.duration_s,
        window_ended_at=ended_at,
        cpu_s=timed.cpu_s,
        calls_by_turn=timed.calls_by_turn,
    )


def run(request: TrialRequest) -> TrialReply:
    model = request.model
    trial: Trial = workload_of(model.settings).part("trial").Trial(model)
    importlib.import_module(model.adapter)  # before its turn, while the others of its group do the same
    channel = request.turns.wait_for_first()
    with failing_as(f"{model.settings.runtime} could not run the model"):
        reply = _measure(trial, request, channel)
        if request.outputs:  # from the very session that was timed
            save_outputs(request.outputs.path, trial.outputs(request.outputs.calls, request.outputs.tokens))
        return reply


def profile(request: ProfileRequest) -> list[Layer]:
    """In a process apart from the trial's, since profiling slows a model down. It runs in its first turn."""
    model = request.model
    if not getattr(importlib.import_module(model.adapter), "HAS_PROFILE", True):
        request.turns.wait_for_first()
        return []
    return list(workload_of(model.settings).part("trial").profile(model, request.calls, request.turns))
