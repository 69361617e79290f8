"""Expands a sweep into its points."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import asdict, dataclass, field, replace

from ridgeline.errors import RidgelineError
from ridgeline.models import shapes
from ridgeline.models.builtin import SYNTHETIC_KEY
from ridgeline.models.graph import Graph
from ridgeline.models.samples import Array
from ridgeline.models.workload import Binder, Workload
from ridgeline.records import Machine
from ridgeline.sweeps.search import search_batches
from ridgeline.sweeps.spec import MAX_POINTS, SweepSpec, parse_fill
from ridgeline.sweeps.targets import bindings_for, check_bindings, select
from ridgeline_agents.protocol.devices import Device, RuntimeBinding
from ridgeline_agents.protocol.enums import Arrivals, IoMode, Precision
from ridgeline_agents.protocol.files import ModelFiles, digest
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.protocol.tasks import Job

# The relative L2 error from the fp32 reference past which outputs are wrong.
TOLERANCES = {"fp32": 0.01, "tf32": 0.01, "fp16": 0.05, "bf16": 0.05, "int8": 0.25}


@dataclass(frozen=True)
class Model:
    graph: Graph
    bundle: ModelFiles


@dataclass(frozen=True)
class SweepFiles:
    """The files of a sweep, opened. `arrays` holds what each --input names."""

    models: list[Model]
    parent: Model | None = None
    arrays: Mapping[str, list[Array]] = field(default_factory=dict)


@dataclass(frozen=True)
class BoundSweep:
    """A sweep whose sizes are bound. `workloads` has, for each model, every batch and size asked for."""

    spec: SweepSpec
    files: SweepFiles
    workloads: list[list[Workload]]


@dataclass(frozen=True)
class Point:
    """One combination in a sweep. With a `refusal` it is `unsupported` without being tried."""

    model: str
    synthetic: bool
    machine: Machine
    device: Device
    binding: RuntimeBinding
    dims: dict[str, int]
    job: Job
    workload: str
    notes: list[str]
    refusal: str | None

    @property
    def route(self) -> RuntimeBinding:
        """The name that the first release gave to `binding`."""
        return self.binding

    @property
    def settings(self) -> dict[str, object]:
        shapes = {spec.name: list(spec.shape) for spec in self.job.inputs}
        fills = {spec.name: "file" if spec.samples else str(spec.fill) for spec in self.job.inputs}
        return asdict(self.job.settings) | {"dims": self.dims, "shapes": shapes, "fills": fills}

    @property
    def fingerprint(self) -> str:
        """Equal for points that ask the same. Settings at their defaults are left out, so a new axis changes none."""
        defaults = asdict(Settings(precision=Precision(self.job.file_precision)))
        changed = {name: value for name, value in asdict(self.job.settings).items() if value != defaults[name]}
        return digest([self.workload, self.job.model.sha256, changed])[:20]


def check_size(spec: SweepSpec, devices: int = 1) -> None:
    axes: list[Sized] = [spec.models, spec.precision, spec.batch, spec.threads, spec.streams, spec.runtime]
    axes += [spec.provider, spec.io, spec.idle_ms, *spec.dim.values(), *spec.option.values()]
    count = devices * math.prod([max(len(axis), 1) for axis in axes])
    if count > MAX_POINTS:
        raise RidgelineError(f"This sweep has {count:,} points; the limit is {MAX_POINTS:,}. Split it up.")


def _check_parent(sweep_files: SweepFiles) -> None:
    if (parent := sweep_files.parent) is None:
        return
    children = [model.graph for model in sweep_files.models if model.graph.precision != "fp32"]
    if parent.graph.precision != "fp32" or not children:
        raise RidgelineError("--parent names the fp32 model that a quantized or fp16 MODEL was made from.")
    for child in children:
        if {(p.name, p.dtype) for p in child.inputs} != {(p.name, p.dtype) for p in parent.graph.inputs}:
            raise RidgelineError(f"{child.name} and its --parent {parent.graph.name} take different inputs.")


def workloads(spec: SweepSpec, sweep_files: SweepFiles) -> list[list[Workload]]:
    """For each model, every batch and size asked for. Needs no lab, so mistakes show before anything starts."""
    graphs = [model.graph for model in sweep_files.models]
    _check_parent(sweep_files)
    if not spec.search and (spec.max_latency_ms or spec.max_memory_mb or spec.max_error is not None or spec.rate):
        raise RidgelineError("Limits steer a search: add --search, or give them to `ridgeline recommend`.")
    shapes.check_names("--dim", list(spec.dim), [name for g in graphs for name in shapes.size_names(g)], "named size")
    for flag, given in (("--shape", spec.shape), ("--input", spec.input), ("--fill", spec.fill)):
        shapes.check_names(flag, list(given), [port.name for graph in graphs for port in graph.inputs], "input")
    fills = {name: parse_fill(rule) for name, rule in spec.fill.items()}
    binders = [Binder(graph, spec.dim, spec.shape, sweep_files.arrays, fills) for graph in graphs]
    return [
        [
            binder.bind(batch, dict(zip(binder.dims, sizes, strict=True)))
            for sizes in itertools.product(*binder.dims.values())
            for batch in binder.batches(search_batches(spec.batch) if spec.search else spec.batch)
        ]
        for binder in binders
    ]


def _settings(spec: SweepSpec, graph: Graph, device: Device, batch: int) -> Iterator[tuple[Settings, RuntimeBinding]]:
    counts: list[int | None] = [*spec.threads] or [device.cores]
    precisions: list[str] = [*spec.precision] or [graph.precision]
    modes: list[str] = [*spec.io] or ["host"]
    for binding in bindings_for(spec, device, graph.format):
        options = {key: values for key, values in spec.option.items() if key in binding.options}
        provider = None if binding.provider == "cpu" else binding.provider
        axes = itertools.product(precisions, modes, counts if device.kind == "cpu" else [None], spec.streams or [1])
        for (precision, io, threads, streams), values in itertools.product(axes, itertools.product(*options.values())):
            chosen = dict(zip(options, values, strict=True))
            asked = Settings(
                binding.runtime,
                Precision(precision),
                batch,
                threads,
                streams,
                IoMode(io),
                provider,
                binding.python,
                chosen,
            )
            load = (spec.offered_rate, Arrivals(spec.arrivals)) if spec.offered_rate else (None, None)
            for idle_ms in spec.idle_ms or [0]:
                yield replace(asked, idle_ms=idle_ms, offered_rate=load[0], arrivals=load[1]), binding


def _refusal(asked: Settings, graph: Graph, binding: RuntimeBinding) -> str | None:
    if asked.threads and asked.streams > asked.threads:
        return f"{asked.streams} streams need at least {asked.streams} threads: --threads is the total over all."
    if asked.precision == graph.precision:
        return None
    if graph.precision != "fp32":
        return f"The file is {graph.precision}. Other precisions are derived only from an fp32 file."
    if asked.precision not in binding.recipes:
        return f"{binding.runtime} has no {asked.precision} on this device."
    return (
        f"{asked.precision} is derived only from ONNX files."
        if binding.recipes[asked.precision] and graph.format != "onnx"
        else None
    )


def _workload_key(spec: SweepSpec, bundle: ModelFiles, load: Workload) -> str:
    """Equal for calls that do the same work a sample, in whatever precision."""
    chosen = {i.name: i.samples.file.sha256 if i.samples else spec.fill.get(i.name) for i in load.inputs}
    data = [sorted(given)] if (given := [pair for pair in chosen.items() if pair[1]]) else []
    return digest([bundle.sha256, load.sample_shapes(), *data])[:20]


def bind(spec: SweepSpec, files: SweepFiles) -> BoundSweep:
    """Needs no lab, so mistakes show before anything starts."""
    check_size(spec)
    return BoundSweep(spec, files, workloads(spec, files))


def choose_targets(bound: BoundSweep, machines: Sequence[Machine]) -> list[tuple[Machine, Device]]:
    """Raises whatever `expand` would, without making the points."""
    spec, sweep_files = bound.spec, bound.files
    targets = select(spec, machines)
    check_bindings(spec, targets, {model.graph.name: model.graph.format for model in sweep_files.models})
    check_size(spec, len(targets))
    return targets


def expand(bound: BoundSweep, machines: Sequence[Machine]) -> list[Point]:
    spec, sweep_files, targets = bound.spec, bound.files, choose_targets(bound, machines)
    tolerances: dict[str, float] = {str(name): value for name, value in spec.tolerance.items()}
    points = []
    for model, loads in zip(sweep_files.models, bound.workloads, strict=True):
        graph = model.graph
        parent = sweep_files.parent.bundle if sweep_files.parent and graph.precision != "fp32" else None
        for (machine, device), load in itertools.product(targets, loads):
            for asked, binding in _settings(spec, graph, device, load.batch):
                notes = list(load.guesses)
                if asked.threads and device.cores and asked.threads > device.cores:
                    notes.append(f"{asked.threads} threads share {device.cores} usable cores.")
                tolerance = tolerances.get(asked.precision, tolerances.get("", TOLERANCES[asked.precision]))
                job = Job(
                    device.key,
                    asked,
                    model.bundle,
                    load.inputs,
                    spec.timeout,
                    Precision(graph.precision),
                    parent,
                    load.rebatch,
                    tolerance,
                    load.erratic,
                )
                points.append(
                    Point(
                        model=graph.name,
                        synthetic=SYNTHETIC_KEY in graph.metadata,
                        machine=machine,
                        device=device,
                        binding=binding,
                        dims=load.dims,
                        job=job,
                        workload=_workload_key(spec, parent or model.bundle, load),
                        notes=notes,
                        refusal=load.refusal or _refusal(asked, graph, binding),
                    )
                )
    return points
