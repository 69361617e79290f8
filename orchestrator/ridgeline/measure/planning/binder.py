"""Binds a sweep's models to calls, through its workload, and asks that for the calls' work and memory."""

import functools
import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from ridgeline.core.axes import SWEPT_AXES
from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import number
from ridgeline.core.workload import Workload, workload_asked, workloads
from ridgeline.formats import Model, format_named
from ridgeline.formats.ports import check_names, size_names
from ridgeline.measure.planning.files import SweepFiles, jpeg_key
from ridgeline.measure.planning.spec import SweepSpec
from ridgeline.stats.work import Work
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import Precision
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.protocol.settings import Audio, Settings
from ridgeline_agents.protocol.tasks import Job

log = logging.getLogger("ridgeline")

# Of an optimization's time, what the search for layers to keep in float may take.
MIXING_SHARE = 0.15


@dataclass(frozen=True, kw_only=True)
class Call:
    """A model with every size bound. Its points differ only in their devices and in how their runtimes are set."""

    model: Model
    # It has no device yet. Its settings have the file's precision, and the axes that size the call.
    job: Job
    dims: dict[str, int] = field(default_factory=dict)
    # Sentences for the user: what was left out of the samples, and what was guessed where the file is not plain.
    notes: list[str] = field(default_factory=list)
    # Why it can run nowhere, if it cannot.
    refusal: str | None = None

    @functools.cached_property
    def work(self) -> Work | None:
        """In the file as it is. None if its format counts none. It is slow to count, so a plan never asks."""
        return binder_of(workload_asked(vars(self.job.settings))).count_work(self.model, self.job)


def size_text(size_bytes: float) -> str:
    return f"{number(size_bytes / 1e9)} GB" if size_bytes >= 1e9 else f"{number(size_bytes / 1e6)} MB"


@dataclass(frozen=True)
class MemoryNeed:
    """The least that a job takes. `parts` says what for."""

    bytes: float
    parts: str

    def beyond(self, memory_mb: float | None) -> str | None:
        """Why it cannot fit in so much, if it cannot."""
        if not memory_mb or self.bytes <= memory_mb * 1e6:
            return None
        return f"It needs at least {size_text(self.bytes)}: {self.parts}. The device has {size_text(memory_mb * 1e6)}."


class Binder(Protocol):
    """A workload's `binding.py`."""

    # Whether a text given with --input is one sequence, and not a request on each line.
    READS_WHOLE_TEXT: bool

    def unasked_axes(self, spec: SweepSpec) -> dict[str, int]:
        """What selects it for a model that is made for it. Empty if the sweep has asked for something else."""

    def check_flags(self, spec: SweepSpec) -> None:
        """Refuses what has no meaning for it, before any file is opened."""

    def bind(self, start: Call, spec: SweepSpec, files: SweepFiles) -> list[Call]:
        """A model's call at each batch and size. `start` has the model, and a job with no inputs yet."""

    def refusal(self, job: Job, binding: RuntimeBinding) -> str | None:
        """Why that runtime cannot do it, if it cannot."""

    def tolerance(self, spec: SweepSpec, precision: Precision) -> float:
        """Past which outputs are wrong, in the measure of its own check."""

    def distance_tolerance(self, spec: SweepSpec, precision: Precision) -> float:
        """The same as a relative L2 error, by which sketches of outputs are compared."""

    def count_work(self, model: Model, job: Job) -> Work | None: ...

    def least_memory(self, job: Job, binding: RuntimeBinding | None) -> MemoryNeed | None: ...


def binder_of(kind: Workload) -> Binder:
    binder: Binder = kind.part("binding")
    return binder


def with_own_workload(spec: SweepSpec, models: Sequence[Model]) -> SweepSpec:
    """A model that is made for one workload has it unasked."""
    for kind in workloads():
        if not spec.kind.axes and any(model.workload == kind.name for model in models):
            spec = spec.model_copy(update={axis: [value] for axis, value in binder_of(kind).unasked_axes(spec).items()})
            binder_of(spec.kind).check_flags(spec)
    return spec


def _check_names(spec: SweepSpec, models: Sequence[Model]) -> None:
    """Each size and input that the sweep names must be in one of its models."""
    ports = [port for model in models for port in model.inputs]
    check_names("--dim", spec.dim, size_names(ports), "named size")
    inputs = [port.name for port in ports]
    for flag, given in (("--shape", spec.shape), ("--input", spec.input), ("--fill", spec.fill)):
        check_names(flag, given, inputs, "input")
    outputs = [port.name for model in models for port in model.outputs]
    check_names("--output", spec.output, outputs, "output")
    check_names("--audio", spec.audio, inputs + outputs, "input or output")


def _outputs_that_count(spec: SweepSpec, model: Model, parent: Model | None) -> tuple[str, ...]:
    """Empty if all do."""
    if spec.output and (spec.kind.axes or not model.format.is_rewritable):
        raise RidgelineError("--output is for an ONNX file or a checkpoint that does not generate.")
    wanted = tuple(port.name for port in model.outputs if port.name in spec.output)
    if len(wanted) == len(model.outputs):
        return ()
    if parent and (lacking := {*wanted} - {port.name for port in parent.outputs}):
        raise RidgelineError(f"--output names {min(lacking)}, which the --parent {parent.name} does not declare.")
    return wanted


def bind(spec: SweepSpec, files: SweepFiles) -> list[Call]:
    """Each model's call at every batch and size that is asked for."""
    if files.parent and not any(map(files.parent_of, files.models)):
        raise RidgelineError("--parent names the fp32 model, or wide GGUF file, that a narrower MODEL was made from.")
    _check_names(spec, files.models)
    calls = []
    for model in files.models:
        parent, own = files.parent_of(model), files.for_model(model)
        samples = {array.file for arrays in own.arrays.values() for array in arrays}
        preprocess_ms = sum(files.preprocess_ms.get(each.sha256, 0) for each in samples)
        jpeg_ms = sum(files.preprocess_ms.get(jpeg_key(each), 0) for each in samples)
        sounds = [Audio(name, hz) for name, hz in spec.audio.items() if name in model.port_names]
        job = Job(
            device_key="",
            settings=Settings(precision=model.precision),
            model=files.named[model.name],
            inputs=(),
            timeout_s=spec.timeout,
            file_precision=model.precision,
            is_widest=model.is_wide,
            parent=files.named[parent.name] if parent else None,
            labels=own.labels.file if own.labels else None,
            preprocess_ms=preprocess_ms or None,
            jpeg_ms=jpeg_ms or None,
            preprocess_machine=files.preprocess_machine if preprocess_ms else None,
            audio=next(iter(sounds), None),
            outputs=_outputs_that_count(spec, model, parent),
        )
        start = Call(model=model, job=job, notes=own.notes)
        if files.choosing:
            chooser, *_ = binder_of(spec.kind).bind(start, spec, files.choosing)
            calibration = tuple(each.single for each in chooser.job.inputs)
            start = replace(start, job=replace(job, calibration=calibration, mixing_s=MIXING_SHARE * spec.time_limit))
        calls += binder_of(spec.kind).bind(start, spec, own)
    return calls


def least_memory(job: Job, binding: RuntimeBinding | None = None) -> MemoryNeed | None:
    """None if its workload cannot tell. A `binding` may make it less."""
    return binder_of(workload_asked(vars(job.settings))).least_memory(job, binding)


@dataclass(frozen=True)
class _StoredCall:
    """Equal for the jobs of one call, in whichever sweep and on whichever device."""

    path: Path
    sizes: Hashable
    job: Job = field(compare=False)


@functools.lru_cache(maxsize=8)
def _stored_model(path: Path, format_name: str) -> Model:
    return format_named(format_name).describe(path, path.name)


def _counted(job: Job) -> ModelFiles:
    """A checkpoint does the work of its export."""
    return job.original if job.original and not format_named(job.original.format).is_exported else job.model


@functools.lru_cache(maxsize=128)
def _stored_work(call: _StoredCall) -> Work | None:
    return Call(model=_stored_model(call.path, _counted(call.job).format), job=call.job).work


def work_of(store: ModelStore, job: Job, weight_types: Mapping[str, str] | None = None) -> Work | None:
    """The work in one of a queued job's calls, in the file that runs. Without it, a result lacks only those columns.

    The queue does not hold it, since counting it for every point of a search would make planning slow.
    """
    axes = [getattr(job.settings, axis.name) for axis in SWEPT_AXES if axis.sizes_the_call]
    try:
        work = _stored_work(_StoredCall(store.path(_counted(job)), (job.inputs, job.rebatch, job.decoder, *axes), job))
        if work and (job.packs_weights or weight_types):
            return format_named(_counted(job).format).narrowed(work, job.settings.precision, weight_types or {})
        return work
    except Exception:
        log.debug("Could not count the work.", exc_info=True)
        return None
