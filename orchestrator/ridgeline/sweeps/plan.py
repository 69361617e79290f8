"""Expands a sweep into its points."""

import itertools
import math
from collections.abc import Iterator, Sequence, Sized
from dataclasses import asdict, dataclass

from ridgeline.errors import RidgelineError
from ridgeline.models import shapes
from ridgeline.models.builtin import SYNTHETIC_KEY
from ridgeline.models.graph import Graph
from ridgeline.models.workload import Binder, Workload
from ridgeline.records import Machine
from ridgeline.sweeps.spec import MAX_POINTS, SweepSpec
from ridgeline.sweeps.targets import select
from ridgeline_agents.protocol import Bundle, Device, Job, Settings, digest


@dataclass(frozen=True)
class Model:
    graph: Graph
    bundle: Bundle


@dataclass(frozen=True)
class Point:
    """One combination in a sweep. With a `refusal` it is `unsupported` without being tried."""

    model: str
    synthetic: bool
    machine: Machine
    device: Device
    precision: str
    dims: dict[str, int]
    job: Job
    workload: str
    notes: list[str]
    refusal: str | None

    @property
    def settings(self) -> dict[str, object]:
        shapes = {spec.name: list(spec.shape) for spec in self.job.inputs}
        return asdict(self.job.settings) | {"precision": self.precision, "dims": self.dims, "shapes": shapes}

    @property
    def fingerprint(self) -> str:
        """Equal for points that ask the same. Settings at their defaults are left out, so a new axis changes none."""
        defaults = asdict(Settings())
        changed = {name: value for name, value in asdict(self.job.settings).items() if value != defaults[name]}
        return digest([self.workload, self.job.model.sha256, changed])[:20]


def check_size(spec: SweepSpec, devices: int = 1) -> None:
    axes: list[Sized] = [spec.models, spec.batch, spec.threads, spec.streams, *spec.dim.values()]
    count = devices * math.prod([max(len(axis), 1) for axis in axes])
    if count > MAX_POINTS:
        raise RidgelineError(f"This sweep has {count:,} points; the limit is {MAX_POINTS:,}. Split it up.")


def workloads(spec: SweepSpec, graphs: Sequence[Graph]) -> list[list[Workload]]:
    """For each model, every batch and size asked for. Needs no lab, so mistakes show before anything starts."""
    shapes.check_names("--dim", list(spec.dim), [name for g in graphs for name in shapes.size_names(g)], "named size")
    shapes.check_names("--shape", list(spec.shape), [port.name for graph in graphs for port in graph.inputs], "input")
    binders = [Binder(graph, spec.dim, spec.shape) for graph in graphs]
    return [
        [
            binder.bind(batch, dict(zip(binder.dims, sizes, strict=True)))
            for sizes in itertools.product(*binder.dims.values())
            for batch in binder.batches(spec.batch)
        ]
        for binder in binders
    ]


def _settings(spec: SweepSpec, device: Device, batch: int) -> Iterator[Settings]:
    counts: list[int | None] = [*spec.threads]
    for threads, streams in itertools.product(counts or [device.cores], spec.streams or [1]):
        yield Settings(batch=batch, threads=threads, streams=streams)


def _point(spec: SweepSpec, model: Model, load: Workload, machine: Machine, device: Device, asked: Settings) -> Point:
    notes, refusal = list(load.guesses), load.refusal
    if asked.threads and asked.streams > asked.threads:
        refusal = f"{asked.streams} streams need at least {asked.streams} threads: --threads is the total over all."
    if asked.threads and device.cores and asked.threads > device.cores:
        notes.append(f"{asked.threads} threads share {device.cores} usable cores.")
    return Point(
        model=model.graph.name,
        synthetic=SYNTHETIC_KEY in model.graph.metadata,
        machine=machine,
        device=device,
        precision=model.graph.precision,
        dims=load.dims,
        job=Job(device.key, asked, model.bundle, load.inputs, spec.timeout),
        workload=digest([model.bundle.sha256, load.sample_shapes()])[:20],
        notes=notes,
        refusal=refusal,
    )


def expand(spec: SweepSpec, models: Sequence[Model], machines: Sequence[Machine]) -> list[Point]:
    targets = select(spec, machines)
    check_size(spec, len(targets))
    return [
        _point(spec, model, load, machine, device, asked)
        for model, loads in zip(models, workloads(spec, [model.graph for model in models]), strict=True)
        for machine, device in targets
        for load in loads
        for asked in _settings(spec, device, load.batch)
    ]
