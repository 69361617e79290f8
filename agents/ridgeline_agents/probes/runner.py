"""The probe process: runs cases through one runtime, and checks every one that it times."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from ridgeline_agents.errors import Unsupported, WrongOutput
from ridgeline_agents.probes import cases
from ridgeline_agents.probes.cases import Case
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import IoMode
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.protocol.tasks import ProbeJob
from ridgeline_agents.runtimes import Load, Session
from ridgeline_agents.trial import timing
from ridgeline_agents.trial.timing import Call

# A ceiling is this quantile of the rates of timed windows, each long enough that no one call is luck.
QUANTILE, WINDOW_S = 0.9, 0.004
# How long each point of a curve is timed.
GLANCE_S = 0.03
# Loose enough for int8, and far tighter than any skipped or misplaced work would give.
TOLERANCE = 0.1


def high(rates: Sequence[float]) -> float:
    return sorted(rates)[int((len(rates) - 1) * QUANTILE)]


def window_rates(call: Call, seconds: float) -> list[float]:
    """Calls a second in each window, and at least three windows."""
    rates, deadline = list[float](), timing.now() + seconds
    while len(rates) < 3 or timing.now() < deadline:
        rates.append(timing.run_for([call], WINDOW_S, 1, timing.MAX_CALLS, timing.now).calls_per_s)
    return rates


def typical_s(call: Call, seconds: float) -> float:
    return statistics.median(timing.run_for([call], seconds, 5, timing.MAX_CALLS, timing.now).times_s)


class ProbeRunner:
    def __init__(self, job: ProbeJob, binding: RuntimeBinding, adapter: str, folder: str) -> None:
        self.job, self.binding, self._folder = job, binding, folder
        self._adapter = importlib.import_module(adapter)
        cores = job.settings.threads
        counts = [1, job.fast_cores or cores, cores] if cores else [None]
        self.thread_counts: list[int | None] = list(dict.fromkeys(counts))
        self.wrong_cases: list[Case] = []

    def _load(self, case: Case, settings: Settings, profiling: bool) -> Session:
        request = Load(os.path.join(self._folder, case.file), self.binding.target, settings, case.shapes, profiling)
        if self.binding.compiles:
            folder = tempfile.mkdtemp(dir=".")
            request = replace(request, path=os.path.join(folder, self._adapter.build(request, folder)))
        session: Session = self._adapter.load(request)
        return session

    def _session(self, case: Case, threads: int | None, io: IoMode | None, profiling: bool = False) -> Session:
        settings = replace(self.job.settings, threads=threads, io=io or IoMode.DEVICE)
        try:
            return self._load(case, settings, profiling)
        except Unsupported:
            if io or not self.binding.on_cpu:  # copies would hide in the figure
                raise
            return self._load(case, replace(settings, io=IoMode.HOST), profiling)

    @contextlib.contextmanager
    def ready(self, case: Case, threads: int | None, io: IoMode | None = None) -> Iterator[Call]:
        """A warm call whose output is right. Its session ends with the block, lest its threads spin beside the next."""
        session, feed = self._session(case, threads, io), cases.feed(case)
        (output,) = session.outputs(feed).values()
        if not (error := cases.error(case, feed, output)) <= TOLERANCE:
            self.wrong_cases.append(case)
            raise WrongOutput(f"{case.name} in {case.numbers} gave wrong numbers (relative error {error:.2g}).")
        call = session.bind(0, feed)
        call()
        yield call
        session.executed()  # raises if the work was not done where it was meant to be

    def rate(self, case: Case, threads: int | None, seconds: float = GLANCE_S) -> float:
        """Calls a second."""
        with self.ready(case, threads) as call:
            return high(window_rates(call, seconds))

    def executed_precision(self, case: Case) -> str | None:
        layers = self._session(case, self.job.settings.threads, None, True).profile(cases.feed(case), 2)
        products = [layer for layer in layers if layer.is_matrix] or layers
        if any(layer.on_host for layer in products):
            raise Unsupported("It falls back to the CPU.")
        return max(products, key=lambda layer: layer.time_ms or 0).precision if products else None


def run(request: dict[str, Any]) -> dict[str, Any]:
    job = ProbeJob(**request["job"] | {"settings": Settings(**request["job"]["settings"])})
    runner = ProbeRunner(job, RuntimeBinding(**request["route"]), request["adapter"], request["folder"])
    probe = importlib.import_module(f"ridgeline_agents.probes.{job.probe}")
    gc.disable()
    found = [asdict(ceiling) for ceiling in probe.measure(runner, probe.cases(job, runner.binding))]
    wrong = ", ".join(dict.fromkeys(case.name for case in runner.wrong_cases))
    if wrong and not found:
        raise WrongOutput(f"Every case gave wrong numbers ({wrong}). Suspect the driver.")
    caveat = f"These cases gave wrong numbers, and were left out: {wrong}. Suspect the driver." if wrong else None
    return {"ceilings": found, "caveat": caveat, "cpu_s": time.process_time()}
