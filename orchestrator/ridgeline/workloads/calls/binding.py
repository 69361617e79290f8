"""Applies a sweep's --batch, --dim, --shape, --input and --fill to a model, and so says what each call is fed."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import counted
from ridgeline.core.values import parse_fill
from ridgeline.formats import MAIN, Model, Traits
from ridgeline.formats.ports import UnboundSizes, past_length
from ridgeline.measure.planning.binder import Call
from ridgeline.measure.planning.files import SweepFiles
from ridgeline.measure.planning.spec import SweepSpec, flag_for
from ridgeline.real_data.arrays import Array
from ridgeline.stats.work import Work
from ridgeline.workloads.calls.inputs import FillChoice, FillChooser, RequestSizes, assign, layout
from ridgeline.workloads.calls.shapes import Sizes
from ridgeline.workloads.generation import WORKLOAD as GENERATION
from ridgeline_agents.protocol.decoders import Decoder
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import Feeding, Precision
from ridgeline_agents.protocol.settings import JPEG_FILE, PIXELS_FILE, Input, parts_of
from ridgeline_agents.protocol.tasks import Job
from ridgeline_agents.trial.tensors import real_sample_count

READS_WHOLE_TEXT = False
# The relative L2 error from the fp32 reference past which outputs are wrong.
TOLERANCES = {
    Precision.FP32: 0.01,
    Precision.TF32: 0.01,
    Precision.FP16: 0.05,
    Precision.BF16: 0.05,
    Precision.INT8: 0.25,
    # MiniLM, rounded to 4 bits by ONNX Runtime's own tool, is 0.27 away. Unrelated outputs are 1 or more.
    Precision.INT4: 0.5,
}


def tolerance(spec: SweepSpec, precision: Precision) -> float:
    return spec.tolerance_for(precision, TOLERANCES)


distance_tolerance = tolerance


def unasked_axes(spec: SweepSpec) -> dict[str, int]:
    return {}


def check_flags(spec: SweepSpec) -> None:
    if len(scenarios := spec.scenarios) > 1:
        named = " and ".join(f"{flag_for(scenario.axis or '')} ({scenario.title})" for scenario in scenarios)
        raise RidgelineError(f"{named} each say when a call starts. Measure them in separate sweeps.")


class _Binder:
    def __init__(self, start: Call, spec: SweepSpec, arrays: Mapping[str, list[Array]]) -> None:
        self._start, self._model = start, start.model
        self._given_fills = {name: parse_fill(rule) for name, rule in spec.fill.items()}
        self.sizes = Sizes(self._model, spec.dim, spec.shape)
        self._batch_axes = self.sizes.batching.adjustable_axes
        assigned = assign(self._model, arrays)
        packed = {name: array for name, array in assigned.items() if array.shapes is not None}
        self._requests = RequestSizes(self._model, packed, self._batch_axes, self.sizes.shapes)
        self._samples = dict(self._requests.samples)
        for port in self._model.inputs:
            if port.name in assigned and port.name not in packed:  # its samples also give its shape
                laid_out = layout(assigned[port.name], port, self._batch_axes.get(port.name))
                self._samples[port.name], self.sizes.shapes[port.name] = laid_out
        self._traits: Traits | None = None

    def _guesses(self, batch: int, fills: Mapping[str, FillChoice], traits: Traits, unequal: list[str]) -> list[str]:
        guesses = list(self._requests.notes)
        if unequal:
            names = " and ".join(unequal)
            guesses.append(f"The inputs differ in {names}, which the file names alike. They run as given.")
        if batch != self.sizes.batching.fixed:
            guesses += self.sizes.batching.guesses
        for name, choice in fills.items():
            if choice.reason and name not in self._samples:
                guesses.append(f"{name} is filled with {choice.fill}, {choice.reason}.")
        if traits.data_dependent_op:
            advice = "" if self._samples else " Give real samples with --input."
            guesses.append(f"Its time depends on the input's values, through {traits.data_dependent_op}.{advice}")
        return guesses

    def _cannot_feed(self, feeding: Sequence[str]) -> str | None:
        packed = {file.path for samples in self._samples.values() for file in samples.file.files}
        if Feeding.UINT8 in feeding and PIXELS_FILE not in packed:
            return "`uint8` needs pictures as --input, whose last step is to scale each channel."
        if Feeding.JPEG in feeding and JPEG_FILE not in packed:
            return "`jpeg` needs JPEG files as --input, large enough to be decoded sooner at a smaller size."
        return None

    def bind(self, batch: int, dims: Mapping[str, int], feeding: str | None) -> Call:
        """With one value for each of `sizes.dims`."""
        sizes, sized = self.sizes, self._requests.at(batch, dims, Feeding.SORTED in parts_of(feeding))
        largest = sizes.shapes | sized.largest
        named = {name: size for name, size in sizes.named(dims, largest).items() if name not in sizes.batch_names}
        shapes = sizes.of_call(batch, dims, largest)
        chooser = FillChooser(self._model, shapes, self._batch_axes, past_length(named) or 0)
        fills = {port.name: chooser.choose(port, self._given_fills.get(port.name)) for port in self._model.inputs}
        average = sizes.of_call(batch, dims, sizes.shapes | sized.average)
        inputs = []
        for port in self._model.inputs:
            length_of = fills[port.name].length_of
            fed = Input(
                name=port.name,
                dtype=str(port.dtype),
                shape=average[port.name],
                batch_axis=self._batch_axes.get(port.name),
                fill=fills[port.name].fill,
                samples=self._samples.get(port.name),
                varying=sized.varying.get(port.name, ()),
                length_of=length_of if length_of and length_of.input in self._requests.samples else None,
            )
            inputs.append(fed)
        varying = [item.name for item in inputs if item.samples or item.fill.rule != "constant"]
        # Found once, since it takes a pass over the whole graph and does not depend on the sizes.
        traits = self._traits = self._traits or self._model.main.traits(varying)
        operator = traits.data_dependent_op
        job = replace(
            self._start.job,
            settings=replace(self._start.job.settings, batch=batch, requests=feeding),
            inputs=tuple(inputs),
            rebatch=bool(self._batch_axes) and (sizes.batching.fixed == 1 or traits.reshape_fixes_batch),
            erratic=f"they depend on the data, through {operator}" if operator else None,
            ranked_outputs=traits.ranked_outputs,
            padding_share=sized.padding_share,
            shape_count=sized.shape_count,
        )
        return replace(
            self._start,
            job=job,
            dims={name: size for name, size in named.items() if name not in sized.varying_dims},
            notes=[*self._start.notes, *self._guesses(batch, fills, traits, sizes.unequal(dims, largest))],
            refusal=sizes.batching.refusal(batch) or self._cannot_feed(parts_of(feeding)),
        )


def calls_of(start: Call, spec: SweepSpec, files: SweepFiles) -> list[Call]:
    binder = _Binder(start, spec, files.arrays)
    batches, dims = binder.sizes.batches(spec.batches), binder.sizes.dims
    combinations = [dict(zip(dims, sizes, strict=True)) for sizes in itertools.product(*dims.values())]
    every = itertools.product(combinations, batches, spec.requests or [None])
    return [binder.bind(batch, each, feeding) for each, batch, feeding in every]


def _with_heads_spelt_out(model: Model, decoder: Decoder) -> Model:
    """Where the batch's axis of its cache counts the heads too, that axis's name becomes the product."""
    ports = {port.name: port for port in model.inputs}
    for part in decoder.cache:
        batch = (ports[decoder.tokens.name].sizes or [None])[0]
        if isinstance(batch, str) and part.sizes[part.batch_axis] > 1:
            sizes = list(ports[part.past].sizes or ())
            sizes[part.batch_axis] = f"{batch} * {part.sizes[part.batch_axis]}"
            ports[part.past] = replace(ports[part.past], sizes=tuple(sizes))
    return replace(model, parts={**model.parts, MAIN: replace(model.main, inputs=list(ports.values()))})


def _how_to_generate(decoder: Decoder | None) -> str:
    """With the default lengths, or shorter ones that fit its context."""
    if decoder and decoder.cache and decoder.cache[0].dtype not in ("float32", "float16"):
        return f"Its cache is {decoder.cache[0].dtype}. To time its generation, export it in fp32 or fp16."
    lengths = [GENERATION.axes["prompt"], GENERATION.axes["generate"]]
    if decoder and decoder.context:
        lengths = [min(length, decoder.context // 2) for length in lengths]
    return f"To time its generation, add --prompt {lengths[0]} --generate {lengths[1]}."


def _single_steps(start: Call, spec: SweepSpec, files: SweepFiles) -> list[Call]:
    """Of a decoder. Whoever sweeps one may have meant it to generate, and is told how."""
    model = start.model
    try:
        decoder = model.main.find_decoder(spec.first_dims)
        hint = _how_to_generate(decoder)
        model = _with_heads_spelt_out(model, decoder) if decoder and model.inputs else model
    except UnboundSizes as unbound:
        hint = f"{_how_to_generate(None)} {unbound}"
    except RidgelineError as refusal:
        hint = str(refusal)
    if not model.inputs:  # its runtime takes tokens, and no tensors
        raise UnboundSizes(f"{model.name} is a decoder. {hint}")
    try:
        steps = calls_of(replace(start, model=model), spec, files)
    except UnboundSizes as unbound:
        message = f"{model.name} is a decoder. {hint} For a single step: {unbound}"
        raise UnboundSizes(message, unbound.batch_axes) from None
    return [replace(step, notes=[*step.notes, f"This is a single step of a decoder. {hint}"]) for step in steps]


def check_labels(labels: Array, inputs: Sequence[Input]) -> None:
    count = real_sample_count(inputs)
    if not count:
        raise RidgelineError("--labels needs the samples that they belong to. Add --input.")
    if labels.shape != (count,) or labels.member is not None or not ("int" in labels.dtype or labels.dtype == "text"):
        given = counted(math.prod(labels.shape), "label")
        raise RidgelineError(f"{labels.label} has {given}, but there are {count:,} samples.")


def bind(start: Call, spec: SweepSpec, files: SweepFiles) -> list[Call]:
    files.check_parent_of(start.model)
    calls = _single_steps(start, spec, files) if start.model.main.is_decoder else calls_of(start, spec, files)
    if files.labels:
        check_labels(files.labels, calls[0].job.inputs)
    return calls


def refusal(job: Job, binding: RuntimeBinding) -> str | None:
    if job.shape_count and not binding.takes_varying_shapes:
        return f"{binding.runtime} runs one shape on this device. Pad the requests to one with --dim or --shape."
    return None


def count_work(model: Model, job: Job) -> Work | None:
    return model.main.count_call(job.inputs, job.rebatch)


def least_memory(job: Job, binding: RuntimeBinding | None) -> None:
    """It is not known, since activations may take most of it."""
