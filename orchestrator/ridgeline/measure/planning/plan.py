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
from ridgeline.core.workload import workloads
from ridgeline.decide.choice import QUANTIZED
from ridgeline.formats import SYNTHETIC_KEY, Model
from ridgeline.formats.ports import check_names, size_names
from ridgeline.formats.sources import model_location
from ridgeline.measure.planning.binder import Call, SweepFiles, binder_of, existing, jpeg_key, least_memory
from ridgeline.measure.planning.spec import DAY_S, Submission, SweepSpec
from ridgeline.measure.planning.targets import bindings_for, check_bindings, select
from ridgeline.real_data.tools import Destination
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.protocol.decoders import ACCURACY_LEVEL, INT8_LEVEL
from ridgeline_agents.protocol.devices import Device, RuntimeBinding, device_id
from ridgeline_agents.protocol.enums import GGUF_TYPES, DeviceKind, Feeding, Precision, Recipe, Rewrite, Status
from ridgeline_agents.protocol.files import HashedFile, digest
from ridgeline_agents.protocol.settings import SECONDS_FILE, Audio, Settings, parts_of
from ridgeline_agents.protocol.tasks import Job
from ridgeline_agents.protocol.workload import workload_of
from ridgeline_agents.scenarios import scenario_of

MAX_POINTS = 10_000
# Of an optimization's time, what the search for layers to keep in float may take.
MIXING_SHARE = 0.15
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
    lengths = [len(spec.values_on(axis)) for axis in SWEPT_AXES]
    lengths += [len(sizes) for sizes in spec.dim.values()]
    lengths += [len(values) for values in spec.option.values()]
    count = devices * len(spec.models) * math.prod(max(length, 1) for length in lengths)
    if count > MAX_POINTS:
        raise RidgelineError(f"This sweep has {count:,} points; the limit is {MAX_POINTS:,}. Split it up.")


def _check_is_one_job(spec: SweepSpec) -> None:
    sizes: dict[str, Sequence[object]] = {f"--dim {name}": values for name, values in spec.dim.items()}
    sizes |= {AXIS_NAMED[name].flag: getattr(spec, name) for name in spec.kind.axes}
    for flag, values in (sizes | {"MODEL": spec.models}).items():
        if len(values) > 1:
            raise RidgelineError(f"A build is for one model at one size. Give one {flag}.")
    if spec.idle_ms or spec.offered_rate or spec.batch_delay_ms or spec.rounds:
        raise RidgelineError("A build is timed at full speed, for as many rounds as it needs. Give at most one --rate.")


def _check_spec(spec: SweepSpec) -> None:
    """All that needs no file."""
    _check_size(spec)
    binder_of(spec.kind).check_flags(spec)
    if spec.batch_delay_ms and not spec.values_on(AXIS_NAMED["offered_rate"]):
        raise RidgelineError("--batch-delay-ms is for measuring under a load. Add --rate, and leave out --search.")
    if spec.bounds and not spec.search:
        raise RidgelineError("Limits steer a search: add --search, or give them to `ridgeline recommend`.")
    if spec.optimize:
        _check_is_one_job(spec)
    if spec.search and isinstance(spec.offered_rate, list):
        raise RidgelineError("A search keeps up with one --rate. To measure under several, leave out --search.")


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


def _port_names(model: Model) -> list[str]:
    return [port.name for port in (*model.inputs, *model.outputs)]


def _outputs_that_count(spec: SweepSpec, model: Model) -> tuple[str, ...]:
    """Empty if all do."""
    if spec.output and (spec.kind.axes or not model.format.is_rewritable):
        raise RidgelineError("--output is for an ONNX file or a checkpoint that does not generate.")
    wanted = tuple(port.name for port in model.outputs if port.name in spec.output)
    return wanted if len(wanted) < len(model.outputs) else ()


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
        sounds = [Audio(name, hz) for name, hz in spec.audio.items() if name in _port_names(model)]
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
            outputs=_outputs_that_count(spec, model),
        )
        start = Call(model=model, job=job, notes=own.notes, originals=files.originals_of(model))
        if files.choosing:
            chooser, *_ = binder_of(spec.kind).bind(start, spec, files.choosing)
            calibration = tuple(each.single for each in chooser.job.inputs)
            start = replace(start, job=replace(job, calibration=calibration, mixing_s=MIXING_SHARE * spec.time_limit))
        calls += binder_of(spec.kind).bind(start, spec, own)
    return calls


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


def _judged_as(asked: Settings) -> list[Precision]:
    """A JPEG that is decoded small changes the outputs about as much as int8 does."""
    return [asked.precision, *[Precision.INT8] * (Feeding.JPEG in parts_of(asked.requests))]


def _is_for_another_runtime(spec: SweepSpec, precision: Precision, binding: RuntimeBinding) -> bool:
    """Where a sweep asks for both GGUF's types and ONNX's, each runtime takes its own."""
    kinds = {each in GGUF_TYPES for each in spec.precision if each in QUANTIZED}
    return len(kinds) > 1 and precision in QUANTIZED and (precision in GGUF_TYPES) != ("gguf" in binding.formats)


def _jobs(spec: SweepSpec, call: Call, device: Device, binding: RuntimeBinding) -> Iterator[Job]:
    """With every combination of the options that this runtime has, and that can bear on this file."""
    model = call.model
    defaults = replace(
        call.job.settings,
        runtime=binding.runtime,
        provider=None if binding.provider == "cpu" else binding.provider,
        python=binding.python,
        threads=device.cores if device.kind == DeviceKind.CPU else None,
    )
    originals = [files for files in call.originals if files.format in binding.formats]
    for settings in _crossed(spec, defaults, device):
        if _is_for_another_runtime(spec, settings.precision, binding):
            continue
        offered = {key: values for key, values in spec.option.items() if key in binding.options}
        level = None
        if model.accuracy_level is not None or workload_of(settings).packs(settings):
            level = INT8_LEVEL if model.precision == Precision.FP32 else model.accuracy_level
        else:
            offered.pop(ACCURACY_LEVEL, None)
        for values in itertools.product(*offered.values()):
            options = dict(zip(offered, values, strict=True))
            given_level = options.get(ACCURACY_LEVEL, "")
            yield replace(
                call.job,
                device_key=device.key,
                original=None if model.format.name in binding.formats else originals[0],
                settings=replace(settings, options=options),
                tolerance=max(binder_of(spec.kind).tolerance(spec, each) for each in _judged_as(settings)),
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


def _refusal(
    spec: SweepSpec, call: Call, job: Job, device: Device, binding: RuntimeBinding
) -> tuple[str | None, Status]:
    unsupported = (
        call.refusal
        or binder_of(spec.kind).refusal(job, binding)
        or _unreachable_settings(job, call.model, binding)
        or _too_much_waiting(job.settings, spec.timeout)
    )
    need = None if unsupported or binding.splits_layers else least_memory(job, binding)
    too_large = need.beyond(device.memory_mb) if need else None
    return (too_large, Status.OUT_OF_MEMORY) if too_large else (unsupported, Status.UNSUPPORTED)


def _notes(spec: SweepSpec, call: Call, asked: Settings, device: Device) -> list[str]:
    notes = list(call.notes)
    if asked.threads and device.cores and asked.threads > device.cores:
        notes.append(f"{asked.threads} threads share {device.cores} usable cores.")
    if asked.provider == "coreml":
        notes.append("Core ML may run some or all layers on the CPU, and does not say which.")
    files = [file.path for each in call.job.files for file in each.files]
    if not spec.audio and SECONDS_FILE not in files and any(map(SOUND.search, _port_names(call.model))):
        notes.append(
            "A sample here is one request, however long its sound. For a real-time factor, add --audio NAME=HZ."
        )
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


def _points_on(
    machine: Machine, device: Device, spec: SweepSpec, call: Call, formats: Sequence[str]
) -> Iterator[Point]:
    workload_key = _workload_key(spec, call.job)
    for binding in bindings_for(spec, device, *formats)[: 1 if spec.optimize else None]:
        for job in _jobs(spec, call, device, binding):
            refusal, refused_as = _refusal(spec, call, job, device, binding)
            yield Point(
                model=call.model.name,
                synthetic=SYNTHETIC_KEY in call.model.metadata,
                machine=machine,
                device=device,
                binding=binding,
                dims=call.dims,
                job=job,
                workload=workload_key,
                notes=_notes(spec, call, job.settings, device),
                refusal=refusal,
                refused_as=refused_as,
                call=call,
            )


def _without_folders(reference: str | None) -> str | None:
    if reference is None or reference.startswith("hf:"):
        return reference
    return Path(reference).absolute().name


def destination_of(spec: SweepSpec, models: Sequence[Model]) -> Destination:
    """The first of the models says where tools are looked for."""
    return Destination(
        [model.fed.inputs for model in models],
        spec.dim,
        binder_of(spec.kind).READS_WHOLE_TEXT,
        homes=[folder for model in models[:1] for folder in model.homes],
        takes_written_text=all(model.format.has_tokenizer for model in models) and not spec.tokenizer,
        outputs=[port for model in models[:1] for port in model.outputs],
        generates=any(model.fed is not model.main for model in models),
        sound_hz=next(iter(spec.audio.values()), None),
        feeds_in_other_ways=bool(spec.optimize or any(spec.requests)),
    )


def with_own_workload(spec: SweepSpec, models: Sequence[Model]) -> SweepSpec:
    """A model that is made for one workload has it unasked."""
    for kind in workloads():
        if not spec.kind.axes and any(model.workload == kind.name for model in models):
            spec = spec.model_copy(update={axis: [value] for axis, value in binder_of(kind).unasked_axes(spec).items()})
            _check_spec(spec)
    return spec


def _add_samples(spec: SweepSpec, files: SweepFiles) -> tuple[dict[str, str], str | None]:
    """Their names, and that of the labels. A model that lies apart from the first reads them with its own tools."""
    first = files.models[0]
    apart = [
        model
        for model in files.models
        if (model.homes, model.format.has_tokenizer) != (first.homes, first.format.has_tokenizer)
    ]
    if spec.tokenizer or spec.preprocess or all(path.endswith((".npy", ".npz")) for path in spec.input.values()):
        apart = []
    destination = destination_of(spec, [model for model in files.models if model not in apart])
    names = files.add_samples(spec, destination, bool(spec.labels))
    labels = files.add_labels(spec.labels, destination, spec.tokenizer)
    for model in apart:
        files.add_own_samples(model.name, spec, destination_of(spec, [model]))
    if spec.optimize or not all(path.endswith((".npy", ".npz")) for path in spec.input.values()):
        for model in (model for model in files.models if not model.format.has_tokenizer):
            files.add_tools(model.name, spec, destination_of(spec, [model if model in apart else first]))
    return names, labels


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
    def of(cls, spec: SweepSpec, from_a_form: bool = False, names: Mapping[str, str] | None = None) -> Self:
        """For a sweep whose files are on this computer. `names` are for some of its models."""
        from ridgeline.real_data.labels import check_limits  # it loads numpy, which reading results does not need

        _check_spec(spec)
        if spec.labels:  # before the samples are packed, which may take minutes
            check_limits(existing(spec.labels, "--labels"))
        files = SweepFiles(is_upload=from_a_form)
        files.given_names = names or {}
        any_runtime = bool(spec.optimize and not spec.runtime)
        opened = {reference: files.add_model(reference, spec.runtime_names, any_runtime) for reference in spec.models}
        files.models = list({model.name: model for model in opened.values()}.values())  # one named twice runs once
        files.parent = files.add_model(spec.parent) if spec.parent else None
        spec = with_own_workload(spec, files.models)
        inputs, labels = _add_samples(spec, files)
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
            own_notes=files.own_notes,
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
                points += _points_on(machine, device, self.spec.start, call, self.files.formats_of(call.model))
        return points
