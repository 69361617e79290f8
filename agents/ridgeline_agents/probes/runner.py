"""The processes that run a probe's cases through one runtime, and check every one that they time."""

import contextlib
import functools
import gc
import importlib
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

from ridgeline_agents.errors import Unsupported, WrongOutput
from ridgeline_agents.probes import cases
from ridgeline_agents.probes.cases import Case
from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import IoMode, Probe
from ridgeline_agents.protocol.measurements import Ceiling
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.protocol.tasks import ProbeJob
from ridgeline_agents.runtimes import Load, Session
from ridgeline_agents.trial import slices, timing
from ridgeline_agents.trial.tensors import Feed
from ridgeline_agents.trial.timing import Call

# A ceiling is this quantile of the rates of timed windows.
QUANTILE = 0.9
# Long enough that no one lucky call makes a window.
WINDOW_S = 0.004
# The fewest windows that a quantile is taken from.
MIN_WINDOWS = 3
# A profile needs only to name the kernels.
PROFILE_CALLS = 2
# How long each point of a curve is timed.
CURVE_POINT_S = 0.03
# A sweep probes only a quiet machine, where no burst has to be outlasted. So it times a CPU for this share as long.
# A GPU keeps the whole time, since its clocks rise slowly.
BRIEF_SHARE = 0.2
# After this long a probe measures only what its ceiling needs. A GPU's cases are larger, and may have to be compiled.
CPU_CARE_S, DEVICE_CARE_S = 6.0, 60.0
# Loose enough for int8, and far tighter than any skipped or misplaced work would give.
TOLERANCE = 0.1


def high(rates: Sequence[float]) -> float:
    """The rate that the device reaches when nothing disturbs it."""
    return sorted(rates)[round((len(rates) - 1) * QUANTILE)]


def window_rates(call: Call, seconds: float) -> list[float]:
    """Calls a second in each of the short windows that fill `seconds`."""
    rates: list[float] = []
    deadline = timing.now() + seconds
    while len(rates) < MIN_WINDOWS or timing.now() < deadline:
        rates.append(timing.run_for([call], min(WINDOW_S, seconds / MIN_WINDOWS), min_calls=1).calls_per_s)
    return rates


def window_rates_together(streams: Sequence[Sequence[Call]], seconds: float) -> list[float]:
    """As `window_rates`, of all the streams at once."""
    if len(streams) == 1:
        return window_rates(streams[0][0], seconds)
    # Starting and ending together takes a call, so a window must hold several.
    windows = [timing.run_together(streams, seconds / MIN_WINDOWS, 1) for _ in range(MIN_WINDOWS)]
    return [window.calls_per_s for window in windows]


def typical_s(call: Call, seconds: float) -> float:
    return statistics.median(timing.run_for([call], seconds, timing.MIN_CALLS).times_s)


class ProbeRunner:
    """Its arguments are a ProbeRun's. `wrong_cases` grows as cases fail, and `feed` gives a case's inputs."""

    def __init__(self, job: ProbeJob, binding: RuntimeBinding, adapter: str, folder: str) -> None:
        self.job = job
        self.binding = binding
        self._folder = folder
        self._adapter = importlib.import_module(adapter)
        # One thread, the performance cores, and all cores. A device that is no CPU has only None.
        cores = job.settings.threads
        self.thread_counts = list(dict.fromkeys([1, job.fast_cores or cores, cores] if cores else [None]))
        self.wrong_cases: list[Case] = []
        self.is_brief = binding.on_cpu and job.most_other_load is not None
        self.time_share = BRIEF_SHARE if self.is_brief else 1
        self.feed: Callable[[Case], Feed] = functools.lru_cache(maxsize=1)(cases.feed)
        self._late_at = timing.now() + (CPU_CARE_S if binding.on_cpu else DEVICE_CARE_S)

    @property
    def is_late(self) -> bool:
        """Whether to leave out what would only repeat a measurement or fill in a curve."""
        return timing.now() > self._late_at

    def open(self, path: Path, shapes: dict[str, tuple[int, ...]], threads: int | None) -> Session:
        """A model that is no Case. A CPU takes it as in a sweep, and any other device keeps its inputs."""
        io = IoMode.HOST if self.binding.on_cpu else IoMode.DEVICE
        settings = replace(self.job.settings, threads=threads, io=io)
        return self._built(Load(str(path), self.binding.target, settings, shapes))

    def _built(self, request: Load) -> Session:
        if self.binding.compiles:
            folder = tempfile.mkdtemp(dir=".")
            request = replace(request, path=os.path.join(folder, self._adapter.build(request, folder)))
        session: Session = self._adapter.load(request)
        return session

    def _session(self, case: Case, settings: Settings, io: IoMode | None = None, profiling: bool = False) -> Session:
        """With no `io`, inputs stay on the device, unless that is a CPU whose runtime does not offer it."""
        path = os.path.join(self._folder, case.file)
        request = Load(path, self.binding.target, replace(settings, io=io or IoMode.DEVICE), case.shapes, profiling)
        try:
            return self._built(request)
        except Unsupported:
            if io or not self.binding.on_cpu:  # copies would hide in the figure
                raise
            return self._built(replace(request, settings=replace(settings, io=IoMode.HOST)))

    @contextlib.contextmanager
    def ready_streams(
        self, case: Case, threads: int | None, stream_count: int, io: IoMode | None = None
    ) -> Iterator[list[list[Call]]]:
        """A warm call for each stream, whose output is right.

        Its session ends with the block, lest its threads spin beside the next.
        """
        session = self._session(case, replace(self.job.settings, threads=threads, streams=stream_count), io)
        feed = self.feed(case)
        (output,) = session.outputs(feed).values()
        error = cases.error(case, feed, output)
        if math.isnan(error) or error > TOLERANCE:
            self.wrong_cases.append(case)
            raise WrongOutput(f"{case.name} in {case.numbers} gave wrong numbers (relative error {error:.2g}).")
        streams = [[session.bind(stream, feed)] for stream in range(stream_count)]
        timing.on_each_stream(lambda calls: calls[0](), streams)
        yield streams
        session.executed()  # raises if the work was not done where it was meant to be

    @contextlib.contextmanager
    def ready(self, case: Case, threads: int | None, io: IoMode | None = None) -> Iterator[Call]:
        """As `ready_streams`, with one."""
        with self.ready_streams(case, threads, 1, io) as streams:
            yield streams[0][0]

    def rate(self, case: Case, threads: int | None, seconds: float = CURVE_POINT_S) -> float:
        """Calls a second."""
        with self.ready(case, threads) as call:
            return high(window_rates(call, seconds * self.time_share))

    def executed_precision(self, case: Case) -> str | None:
        """The precision of the case's slowest product, if the runtime says."""
        session = self._session(case, self.job.settings, profiling=True)
        layers = session.profile(cases.feed(case), PROFILE_CALLS)
        products = [layer for layer in layers if layer.is_matrix] or layers
        if any(layer.on_host for layer in products):
            raise Unsupported("It falls back to the CPU.")
        return max(products, key=lambda layer: layer.time_ms or 0).precision if products else None


@dataclass(frozen=True)
class ProbeRun:
    """`adapter` is the runtime's module, and `folder` holds the model of each case."""

    job: ProbeJob
    binding: RuntimeBinding
    adapter: str
    folder: str


@dataclass(frozen=True)
class ProbeReply:
    ceilings: list[Ceiling]
    caveat: str | None
    # The processor time that this process used.
    cpu_s: float


@dataclass(frozen=True)
class YardstickRun:
    """With `on_each_core`, every one of the `threads` runs the case by itself."""

    probe: ProbeRun
    case: Case
    threads: int | None
    on_each_core: bool
    turns: slices.Turns


PROBE = Program(__name__, ProbeRun, ProbeReply, failure="It could not be measured")
YARDSTICK = Program(f"{__name__}:run_yardstick", YardstickRun, slices.Sliced, PROBE.failure)


def module_of(probe: Probe) -> ModuleType:
    return importlib.import_module(f"ridgeline_agents.probes.{probe}")


def run(request: ProbeRun) -> ProbeReply:
    runner = ProbeRunner(**vars(request))
    probe = module_of(request.job.probe)
    gc.disable()
    ceilings = list(probe.measure(runner, probe.cases(request.job, request.binding)))
    wrong = ", ".join(dict.fromkeys(case.name for case in runner.wrong_cases))
    if wrong and not ceilings:
        raise WrongOutput(f"Every case gave wrong numbers ({wrong}). Suspect the driver.")
    caveat = f"These cases gave wrong numbers, and were left out: {wrong}. Suspect the driver." if wrong else None
    return ProbeReply(ceilings, caveat, cpu_s=time.process_time())


def run_yardstick(request: YardstickRun) -> slices.Sliced:
    """A probe's best case as a member of a group, so that a ceiling is known for the very moments of a trial."""
    runner = ProbeRunner(**vars(request.probe))
    channel = request.turns.wait_for_first()
    gc.disable()
    stream_count = (request.threads or 1) if request.on_each_core else 1
    with runner.ready_streams(request.case, request.threads, stream_count) as streams:
        return slices.take_turns(channel, streams, timing.time_once(streams[0][0]))
