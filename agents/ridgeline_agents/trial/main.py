"""The trial process: load one model, time it, and say what ran. Needs numpy and one runtime."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import platform
import re
import sys
import time
from dataclasses import asdict
from typing import Any

import numpy as np

from ridgeline_agents.errors import failing_as
from ridgeline_agents.protocol.enums import IoMode
from ridgeline_agents.protocol.measurements import Timing
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.runtimes import Load, Session
from ridgeline_agents.scenarios import scenario_of
from ridgeline_agents.scenarios.scenario import WarmSession
from ridgeline_agents.trial import control, timing
from ridgeline_agents.trial.tensors import Feed, Feeder, save_outputs

# Variables that change how fast a runtime is.
TUNING_VARIABLES = re.compile(
    r"(OMP|GOMP|KMP|MKL|OPENBLAS|TBB|ONEDNN|DNNL|MLAS|ORT|OV|VK|OCL|CUDA|CUDNN|CUBLAS|NVIDIA_TF32|ZE|SYCL|MALLOC)_(?!.*TELEMETRY)"
)
SECRET_VARIABLES = re.compile("TOKEN|SECRET|PASSWORD|KEY")
# The warm-up is kept to show how times settle; its start is the interesting part.
WARMUP_CALLS_KEPT = 200


def _peak_memory_mb() -> float | None:
    # Linux's ru_maxrss starts from the parent's size, so it would report the agent for a small model.
    with contextlib.suppress(OSError, StopIteration), open("/proc/self/status") as status:
        return int(next(line for line in status if line.startswith("VmHWM")).split()[1]) * 1024 / 1e6
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return None


def _environment() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "numpy": np.__version__,
        "niceness": os.nice(0) if hasattr(os, "nice") else None,
        "variables": {
            name: value
            for name, value in os.environ.items()
            if TUNING_VARIABLES.match(name) and not SECRET_VARIABLES.search(name)
        },
    }


def open_session(request: dict[str, Any], feed: Feed, profiling: bool = False) -> tuple[Session, float]:
    """The session, and the seconds that loading took."""
    adapter = importlib.import_module(request["adapter"])
    shapes = {name: array.shape for name, array in feed.items()}
    load = Load(request["model"], request["target"], Settings(**request["settings"]), shapes, profiling)
    start = time.perf_counter()
    with failing_as(f"{load.settings.runtime} could not load the model"):
        session: Session = adapter.load(load)
    return session, time.perf_counter() - start


def run(request: dict[str, Any]) -> dict[str, Any]:
    feeder = Feeder(request["inputs"])
    feeds = feeder.rotation()
    session, load_s = open_session(request, feeds[0])
    with failing_as(f"{request['settings']['runtime']} could not run the model"):
        return _measure(request, session, load_s, feeder, feeds)


def _measure(
    request: dict[str, Any], session: Session, load_s: float, feeder: Feeder, feeds: list[Feed]
) -> dict[str, Any]:
    count = getattr(session, "streams", request["settings"]["streams"])  # a runtime may choose
    streams = [[session.bind(stream, feed) for feed in feeds] for stream in range(count)]
    gc.disable()
    settings = Settings(**request["settings"])
    control.denormals_seen(clear=True)
    # With device IO each call has its own buffers, and on first use it allocates them or captures its CUDA graph.
    warm = timing.warm_up(streams, prime=settings.io == IoMode.DEVICE)
    window = scenario_of(vars(settings)).drive(WarmSession(streams, settings, request["window_s"], warm.times_s[-1]))
    ended_at = time.monotonic()
    denormals = control.denormals_seen() if count == 1 else None
    measured = Timing(
        load_ms=load_s * 1e3,
        first_ms=warm.first_s * 1e3,
        warmup_ms=[call_s * 1e3 for call_s in warm.times_s[:WARMUP_CALLS_KEPT]],
        settled=warm.settled,
        times_ms=[call_s * 1e3 for call_s in window.times_s],
        calls_per_s=window.calls_per_s,
        stopped=window.stopped,
        peak_memory_mb=_peak_memory_mb(),
        control_ms=control.control_ms(),
        denormals=denormals,
        figures=window.figures,
    )
    if keep := request.get("keep"):  # from the very session that was timed
        save_outputs(keep["path"], [session.outputs(feeder.feed(first)) for first in keep["first_samples"]])
    return {
        "timing": vars(measured),
        "executed": asdict(session.executed()),
        "environment": _environment(),
        "window": [ended_at - window.duration_s, ended_at],
        "cpu_s": time.process_time(),
    }
