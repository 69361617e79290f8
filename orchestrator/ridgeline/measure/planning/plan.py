"""Takes a sweep from its spec to its points. It needs no lab, so mistakes show before anything starts."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ridgeline.core.axes import AXIS_NAMED, SWEPT_AXES
from ridgeline.core.errors import RidgelineError
from ridgeline.core.point_key import FINGERPRINT_DIGITS, PointKey
from ridgeline.core.records import Machine
from ridgeline.core.text import duration
from ridgeline.decide.choice import QUANTIZED
from ridgeline.formats import SYNTHETIC_KEY, Model, format_run_by
from ridgeline.formats.sources import model_location
from ridgeline.measure.planning.binder import Call, bind, binder_of, least_memory, with_own_workload
from ridgeline.measure.planning.files import SweepFiles, existing
from ridgeline.measure.planning.spec import DAY_S, Submission, SweepSpec
from ridgeline.measure.planning.targets import bindings_for, check_bindings, select
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.protocol.decoders import ACCURACY_LEVEL, INT8_LEVEL
from ridgeline_agents.protocol.devices import Device, RuntimeBinding, device_id
from ridgeline_agents.protocol.enums import DeviceKind, Feeding, Precision, Recipe, Rewrite, Status
from ridgeline_agents.protocol.files import HashedFile, digest
from ridgeline_agents.protocol.settings import SECONDS_FILE, Settings, parts_of
from ridgeline_agents.protocol.tasks import Job
from ridgeline_agents.protocol.workload import workload_of
from ridgeline_agents.scenarios import scenario_of

MAX_POINTS = 10_000
# The names of inputs and outputs that only a model of sound has. The last is Piper's.
SOUND = re.compile(r"audio|waveform|speech|^wav$|^input_values$|^scales$", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Point:
    """One combination in a sweep. With a `refusal` it ends as `refused_as` without being tried."""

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
    refused_as: Status
    call: Call = field(repr=False, compare=False)

    @property
    def settings(self) -> dict[str, Any]:
        """As they are stored."""
        shapes = {tensor.name: list(tensor.shape) for tensor in self.job.inputs}
        fills = {tensor.name: "file" if tensor.samples else str(tensor.fill) for tensor in self.job.inputs}
        return asdict(self.job.settings) | {"dims": self.dims, "shapes": shapes, "fills": fills}

    @property
    def fingerprint(self) -> str:
        key = PointKey(model_sha256=self.job.model.sha256, workload=self.workload, settings=self.settings)
        return key.fingerprint(self.job.file_precision)

    def row(self, point_id: str, submission: Submission) -> dict[str, Any]:
        """For the queue."""
        return {
            "id": point_id,
            "machine_id": self.machine.id,
            "device_id": device_id(self.machine.id, self.device.key),
            "model": self.model,
            "model_sha256": self.job.model.sha256,
            "model_location": submission.locations.get(self.model),
            "synthetic": self.synthetic,
            "settings": self.settings,
            "fingerprint": self.fingerprint,
            "workload": self.workload,
            "job": asdict(replace(self.job, wanted=tuple(submission.wanted), scores_all=submission.is_check)),
            "notes": self.notes,
            "probe": None,
        }


def _check_size(spec: SweepSpec, devices: int = 1) -> None:
    """Refuses a sweep with too many points, without making any."""
    axes = [*map(spec.values_on, SWEPT_AXES), *spec.dim.values(), *spec.option.values(), spec.models]
    count = devices * math.prod(len(values) for values in axes if values)
    if count > MAX_POINTS:
        raise RidgelineError(f"This sweep has {count:,} points; the limit is {MAX_POINTS:,}. Split it up.")


def _check_spec(spec: SweepSpec) -> None:
    """All that needs no file."""
    _check_size(spec)
    binder_of(spec.kind).check_flags(spec)
    if spec.batch_delay_ms and not spec.values_on(AXIS_NAMED["offered_rate"]):
        raise RidgelineError("--batch-delay-ms is for measuring under a load. Add --rate, and leave out --search.")
    if spec.bounds and not spec.search:
        raise RidgelineError("Limits steer a search: add --search, or give them to `ridgeline recommend`.")
    sizes: dict[str, Sequence[object]] = {f"--dim {name}": values for name, values in spec.dim.items()}
    sizes |= {AXIS_NAMED[name].flag: getattr(spec, name) for name in spec.kind.axes}
    for flag, values in (sizes | {"MODEL": spec.models}).items():
        if spec.optimize and len(values) > 1:
            raise RidgelineError(f"A build is for one model at one size. Give one {flag}.")
    if spec.optimize and (spec.idle_ms or spec.offered_rate or spec.batch_delay_ms or spec.rounds):
        raise RidgelineError("A build is timed at full speed, for as many rounds as it needs. Give at most one --rate.")
    if spec.search and isinstance(spec.offered_rate, list):
        raise RidgelineError("A search keeps up with one --rate. To measure under several, leave out --search.")


def _crossed(spec: SweepSpec, defaults: Settings, device: Device) -> list[Settings]:
    """Every combination of the values asked for. The runtime and the call's sizes are in `defaults` already."""
    grid = [defaults]
    for axis in SWEPT_AXES:
        if axis.picks_binding or axis.sizes_the_call:
            continue
        if axis.cpu_only and device.kind != DeviceKind.CPU:
            continue
        grown = []
        for settings in grid:
            applies = axis.only_with is None or getattr(settings, axis.only_with)
            values = spec.values_on(axis) if applies and settings.precision in axis.only_at else []
            grown += [replace(settings, **{axis.name: value}) for value in values] or [settings]
        grid = grown
    return grid


def _jobs(spec: SweepSpec, call: Call, device: Device, binding: RuntimeBinding) -> Iterator[Job]:
    """With every combination of the options that this runtime has, and that can bear on this file."""
    defaults = replace(
        call.job.settings,
        runtime=binding.runtime,
        provider=binding.stored_provider,
        python=binding.python,
        threads=device.cores if device.kind == DeviceKind.CPU else None,
    )
    # Where a sweep asks for the quantized types of several formats, each runtime takes its own.
    quantized = [precision for precision in spec.precision if precision in QUANTIZED]
    own_types = list(filter(format_run_by(binding.runtime).has_type, quantized)) or quantized
    for settings in _crossed(spec, defaults, device):
        if settings.precision in quantized and settings.precision not in own_types:
            continue
        tolerance = binder_of(spec.kind).tolerance(spec, settings.precision)
        if Feeding.JPEG in parts_of(settings.requests):  # decoded small, it changes the outputs about as int8 does
            tolerance = max(tolerance, binder_of(spec.kind).tolerance(spec, Precision.INT8))
        offered = {key: values for key, values in spec.option.items() if key in binding.options}
        level = None
        if call.model.accuracy_level is not None or workload_of(settings).packs(settings):
            level = INT8_LEVEL if call.model.precision == Precision.FP32 else call.model.accuracy_level
        else:
            offered.pop(ACCURACY_LEVEL, None)
        for values in itertools.product(*offered.values()):
            options = dict(zip(offered, values, strict=True))
            given_level = options.get(ACCURACY_LEVEL, "")
            yield replace(
                call.job,
                settings=replace(settings, options=options),
                tolerance=tolerance,
                accuracy_level=int(given_level[:2]) if given_level.isdecimal() else level,
            )


def _unreachable_settings(job: Job, model: Model, binding: RuntimeBinding) -> str | None:
    asked = job.settings
    if asked.threads and asked.streams > asked.threads:
        return f"{asked.streams} streams need at least {asked.streams} threads: --threads is the total over all."
    rewrites = [*parts_of(asked.rewrite), *({Feeding.UINT8} & {*parts_of(asked.requests)})]
    if rewrites and (job.original or not model.format.is_rewritable):
        return f"`{rewrites[0]}` is a rewrite of ONNX files."
    if Rewrite.FUSION in rewrites and binding.runtime != "onnxruntime":
        return "`fusion` makes ONNX Runtime's own operators."
    if asked.precision == model.precision:
        return None
    if refusal := model.cannot_derive(asked.precision):
        return refusal
    recipe = job.recipe_on(binding)
    if recipe is None:
        return f"{binding.runtime} has no {' '.join(filter(None, [asked.quantize, asked.precision]))} on this device."
    if recipe not in (Recipe.NONE, Recipe.BY_RUNTIME) and not model.format.is_rewritable:
        return f"{asked.precision} is derived only from ONNX files."
    return None


def _too_much_waiting(asked: Settings, timeout_s: float) -> str | None:
    scenario = scenario_of(vars(asked))
    waiting_s = scenario.waiting_s(asked, 0)
    if waiting_s <= timeout_s:
        return None
    how_long = duration(waiting_s) if waiting_s <= DAY_S else "over a day"
    return (
        f"However fast the model, each trial would wait {how_long} for its work, "
        f"which is longer than --timeout. {scenario.to_wait_less}, or raise --timeout."
    )


def _notes(spec: SweepSpec, call: Call, asked: Settings, device: Device) -> list[str]:
    notes = list(call.notes)
    if asked.threads and device.cores and asked.threads > device.cores:
        notes.append(f"{asked.threads} threads share {device.cores} usable cores.")
    if asked.provider == "coreml":
        notes.append("Core ML may run some or all layers on the CPU, and does not say which.")
    files = [file.path for each in call.job.files for file in each.files]
    if not spec.audio and SECONDS_FILE not in files and any(map(SOUND.search, call.model.port_names)):
        notes.append("A sample is one request, however long its sound. For a real-time factor, add --audio NAME=HZ.")
    return notes


def _workload_key(spec: SweepSpec, job: Job) -> str:
    """Equal for calls that do the same work a sample, in whatever precision."""
    sample_shapes, chosen_data = [], []
    for tensor in job.inputs:
        sample_shapes.append([size for axis, size in enumerate(tensor.single.shape) if axis != tensor.batch_axis])
        data = tensor.samples.file.sha256 if tensor.samples else spec.fill.get(tensor.name)
        if data:
            chosen_data.append((tensor.name, data))
    parts: list[object] = [(job.parent or job.model).sha256, sample_shapes]
    if chosen_data:
        parts.append(sorted(chosen_data))
    if spec.kind.axes:
        parts.append({name: getattr(job.settings, name) for name in spec.kind.axes})
    return digest(parts)[:FINGERPRINT_DIGITS]


def _points_on(machine: Machine, device: Device, spec: SweepSpec, call: Call, files: SweepFiles) -> Iterator[Point]:
    model, workload_key = call.model, _workload_key(spec, call.job)
    for binding in bindings_for(spec, device, *files.formats_of(model))[: 1 if spec.optimize else None]:
        originals = [each for each in files.originals_of(model) if each.format in binding.formats]
        original = None if model.format.name in binding.formats else originals[0]
        for job in _jobs(spec, call, device, binding):
            job = replace(job, device_key=device.key, original=original)
            unsupported = (
                call.refusal
                or binder_of(spec.kind).refusal(job, binding)
                or _unreachable_settings(job, model, binding)
                or _too_much_waiting(job.settings, spec.timeout)
            )
            need = None if unsupported or binding.splits_layers else least_memory(job, binding)
            too_large = need.beyond(device.memory_mb) if need else None
            yield Point(
                model=model.name,
                synthetic=SYNTHETIC_KEY in model.metadata,
                machine=machine,
                device=device,
                binding=binding,
                dims=call.dims,
                job=job,
                workload=workload_key,
                notes=_notes(spec, call, job.settings, device),
                refusal=unsupported or too_large,
                refused_as=Status.OUT_OF_MEMORY if too_large else Status.UNSUPPORTED,
                call=call,
            )


def _without_folders(reference: str | None) -> str | None:
    if reference is None or reference.startswith("hf:"):
        return reference
    return Path(reference).absolute().name


def _divided(submission: Submission, files: SweepFiles) -> Submission:
    """With half of the samples held out, if there are enough."""
    from ridgeline.real_data.shares import FEWEST_SAMPLES  # it loads numpy

    spec, count = submission.spec, None
    given = [each.samples for each in bind(spec.start, files)[0].job.inputs if each.samples]
    if not given:
        return submission
    if not binder_of(spec.kind).READS_WHOLE_TEXT:
        count = max(samples.count for samples in given)
        lie_in_rows = all(each.are_requests or each.axis == 0 or each.count == 1 for each in given)
        if count < FEWEST_SAMPLES or not lie_in_rows or {each.count for each in given} - {1, count}:
            return submission
    files.add_shares(spec.input, spec.labels, count)
    return submission.model_copy(update={"files": files.named, "preprocess_ms": files.preprocess_ms})


@dataclass(frozen=True)
class Plan:
    """A sweep with its files opened and its sizes bound. The samples that were packed for it are removed with it."""

    submission: Submission
    files: SweepFiles
    calls: list[Call]

    @classmethod
    def of(cls, spec: SweepSpec, from_a_form: bool = False, names: Mapping[str, str] = {}) -> Self:
        """For a sweep whose files are on this computer. `names` are for some of its models."""
        from ridgeline.real_data.labels import check_limits  # it loads numpy, which reading results does not need

        _check_spec(spec)
        if spec.labels:  # before the samples are packed, which may take minutes
            check_limits(existing(spec.labels, "--labels"))
        files, opened = SweepFiles(is_upload=from_a_form), {}
        any_runtime = bool(spec.optimize and not spec.runtime)
        for reference in spec.models:
            opened[reference] = files.add_model(reference, spec.runtime_names, any_runtime, names.get(reference))
        files.models = list({model.name: model for model in opened.values()}.values())  # one named twice runs once
        files.parent = files.add_model(spec.parent) if spec.parent else None
        spec = with_own_workload(spec, files.models)
        inputs, labels = files.add_all_samples(spec)
        lab_names = {
            "models": [model.name for model in files.models],
            "parent": files.parent.name if files.parent else None,
            "input": inputs,
            "labels": labels,
            "tokenizer": _without_folders(spec.tokenizer),
            "preprocess": _without_folders(spec.preprocess),
        }
        submission = Submission(
            spec=spec.model_copy(update=lab_names),
            files=files.named,
            locations={model.name: model_location(reference) for reference, model in opened.items()},
            notes=files.notes,
            own_notes={model: own.notes for model, own in files.own.items()},
            preprocess_ms=files.preprocess_ms,
            preprocess_machine=files.preprocess_machine,
        )
        submission = _divided(submission, files) if spec.optimize else submission
        return cls(submission, files, bind(spec.start, files))

    @classmethod
    def of_upload(cls, submission: Submission, store: ModelStore) -> Self:
        """For a sweep whose files the lab has."""
        _check_spec(submission.spec)
        files = SweepFiles.uploaded(submission, store)
        return cls(submission, files, bind(submission.spec.start, files))

    @property
    def spec(self) -> SweepSpec:
        return self.submission.spec

    @property
    def paths(self) -> dict[HashedFile, Path]:
        """Where the files that the lab may lack lie on this computer."""
        return self.files.paths

    @property
    def runtimes(self) -> frozenset[str] | None:
        return self.submission.runtimes

    def targets(self, machines: Sequence[Machine]) -> list[tuple[Machine, Device]]:
        """Raises whatever `points` would, without making them."""
        targets = select(self.spec, machines)
        check_bindings(self.spec, targets, {model.name: self.files.formats_of(model) for model in self.files.models})
        _check_size(self.spec, len(targets))
        return targets

    def points(self, machines: Sequence[Machine]) -> list[Point]:
        targets, points = self.targets(machines), list[Point]()
        for _, of_model in itertools.groupby(self.calls, lambda call: call.model.name):
            for (machine, device), call in itertools.product(targets, of_model):
                points += _points_on(machine, device, self.spec.start, call, self.files)
        return points
