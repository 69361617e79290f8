"""Binds a sweep that generates text, refuses what has no meaning there, and says how much memory it needs."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

from ridgeline.core.axes import AXIS_NAMED, PROMPT
from ridgeline.core.errors import RidgelineError
from ridgeline.formats import PACKED_SHARE, Model, format_run_by
from ridgeline.measure.planning.binder import Call, MemoryNeed, size_text
from ridgeline.measure.planning.files import SweepFiles
from ridgeline.measure.planning.spec import SweepSpec, flag_for
from ridgeline.real_data.arrays import Array
from ridgeline.stats.work import WIDTH_BYTES, Work, bits_of
from ridgeline.workloads.calls.binding import TOLERANCES
from ridgeline.workloads.calls.shapes import FIXED_BATCH
from ridgeline_agents.protocol.decoders import Decoder, Lengths
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import FusedAttention, IoMode, Precision
from ridgeline_agents.protocol.settings import TEXT_FILE, Fill, Input, Samples
from ridgeline_agents.protocol.tasks import Job

READS_WHOLE_TEXT = True
# The positions whose logits are checked. Real text measures quality, where made-up tokens only show a fault.
CHECKED_OF_TEXT, CHECKED_MADE_UP = 128, 32
# A text must reach at least so far past the prompt.
LEAST_CHECKED = 16
# About, in a text that only the agent will tokenize.
BYTES_A_TOKEN = 4
# The mean KL divergence, in nats, past which logits are wrong. Another model's would be 3 or more.
KL_TOLERANCES = {
    Precision.FP32: 0.001,
    Precision.TF32: 0.01,
    Precision.FP16: 0.02,
    Precision.BF16: 0.02,
    Precision.INT8: 0.1,
    Precision.INT4: 1.0,
}


def tolerance(spec: SweepSpec, precision: Precision) -> float:
    return spec.tolerance_for(precision, KL_TOLERANCES)


def distance_tolerance(spec: SweepSpec, precision: Precision) -> float:
    """The sweep's own --tolerance is in nats, so it does not apply."""
    return spec.model_copy(update={"tolerance": {}}).tolerance_for(precision, TOLERANCES)


def unasked_axes(spec: SweepSpec) -> dict[str, int]:
    """Sizes are for a single step."""
    return {} if spec.dim or spec.shape else {"prompt": PROMPT}


def check_flags(spec: SweepSpec) -> None:
    unfit = {
        "--shape": spec.shape,
        "--fill": spec.fill,
        "--labels": spec.labels,
        "--audio": spec.audio,
        "--requests": any(spec.requests),
        "--rate": spec.rate,
        **{flag_for(each.axis or ""): True for each in spec.scenarios},
        "--precision mixed": Precision.MIXED in spec.precision,
    }
    for flag in filter(unfit.get, unfit):
        raise RidgelineError(f"{flag} is not for generation. Leave it out, or --prompt, --generate and --depth.")
    if any(streams > 1 for streams in spec.streams):
        raise RidgelineError("Generation has one stream. For parallel sequences, use --batch.")
    if IoMode.DEVICE in spec.io:
        raise RidgelineError("Generation keeps its cache on the device already, and reads each token. Leave out --io.")


def _text(arrays: Mapping[str, list[Array]]) -> Array | None:
    given = [array for of_input in arrays.values() for array in of_input]
    if not given:
        return None
    text = given[0]
    if len(given) > 1 or text.member is not None or "int" not in text.dtype:
        raise RidgelineError("Generation takes one --input: a text, or a .npy file of token ids.")
    return text


def _checked_tokens(decoder: Decoder, lengths: Lengths, text: Array | None) -> int:
    room = [decoder.context - lengths.given] if decoder.context else []
    if text is None:
        return min([CHECKED_MADE_UP, *room])
    is_written = text.file.files[0].path == TEXT_FILE
    available = math.prod(text.shape) // (BYTES_A_TOKEN if is_written else 1)
    if available < lengths.given + LEAST_CHECKED:
        raise RidgelineError(
            f"{text.label} has {'about ' * is_written}{available:,} tokens, and a prompt of {lengths.prompt:,} "
            f"at depth {lengths.depth:,} needs {lengths.given + LEAST_CHECKED:,}. "
            "Give a longer text, since a repeated one is too easy to predict."
        )
    return min(CHECKED_OF_TEXT, available - lengths.given, *room)


def _call(start: Call, decoder: Decoder, batch: int, lengths: Lengths, text: Array | None) -> Call:
    if decoder.context and lengths.total > decoder.context:
        depth = f"a depth of {lengths.depth:,}, " if lengths.depth else ""
        raise RidgelineError(
            f"{start.model.name} has a context of {decoder.context:,} tokens, and {depth}a prompt of "
            f"{lengths.prompt:,} and {lengths.generate:,} generated come to {lengths.total:,}. Ask for fewer."
        )
    prompt = Input(
        name=decoder.tokens.name,
        dtype=decoder.tokens.dtype,
        shape=(batch, lengths.prompt),
        batch_axis=0,
        fill=Fill("uniform", 0, decoder.vocabulary - 1),
        samples=Samples(text.file, member=None, axis=None, count=1) if text else None,
    )
    job = replace(
        start.job,
        settings=replace(start.job.settings, batch=batch, **vars(lengths)),
        inputs=(prompt, *decoder.constants),
        decoder=decoder,
        checked_tokens=_checked_tokens(decoder, lengths, text),
    )
    sizes = next((port.sizes for port in start.model.main.inputs if port.name == decoder.tokens.name), None)
    if sizes and isinstance(sizes[0], int) and sizes[0] != batch:
        start = replace(start, refusal=FIXED_BATCH.format(sizes[0]))
    return replace(start, job=job)


def bind(start: Call, spec: SweepSpec, files: SweepFiles) -> list[Call]:
    model = start.model
    if model.fed is not model.main:
        raise RidgelineError(f"{model.name} has an encoder. For the length of its answers, use --max-tokens.")
    decoder = model.main.find_decoder(spec.first_dims)
    if decoder is None:
        raise RidgelineError(f"{model.name} cannot generate: Ridgeline reads no decoder from {model.format.title}.")
    files.check_parent_of(model, any_type=[part.past for part in decoder.cache])  # a cache is made in the file's type
    text = _text(files.arrays)
    asked = [spec.values_on(AXIS_NAMED[name]) for name in ("prompt", "depth", "generate")]
    return [
        _call(start, decoder, batch, Lengths(depth=depth, prompt=prompt, generate=generate), text)
        for prompt, depth, generate, batch in itertools.product(*asked, spec.batches or [1])
    ]


def _shares_cache(job: Job) -> bool:
    """Only ONNX Runtime has the fused attention that adds to a cache in place."""
    return bool(job.decoder and job.decoder.can_share_cache and job.settings.runtime == "onnxruntime")


def refusal(job: Job, binding: RuntimeBinding) -> str | None:
    asked = job.settings
    if not binding.generates:
        return f"{binding.runtime} cannot generate on this device: it needs calls of changing shapes, and a cache."
    if of_format := format_run_by(binding.runtime).refusal(asked, job.file_precision, binding):
        return of_format
    if _shares_cache(job) and binding.fused_attention == FusedAttention.NONE:
        return (
            f"{binding.provider} cannot run this decoder's GroupQueryAttention: it takes neither packed QKV nor fused "
            "rotary, and loses a cache that passes through the host. Export it with plain attention."
        )
    if _shares_cache(job) and asked.depth and asked.prompt != 1 and asked.batch > 1:
        return "ONNX Runtime reads a prompt after a --depth only at batch 1. Add the depth to --prompt instead."
    return None


def count_work(model: Model, job: Job) -> Work | None:
    assert job.decoder
    return model.main.count_generation(job.decoder, job.settings.batch, Lengths.of(job.settings))


def least_memory(job: Job, binding: RuntimeBinding | None) -> MemoryNeed:
    """Its weights and its cache. A runtime needs more, for activations and for copies of weights."""
    assert job.decoder
    asked, tokens = job.settings, Lengths.of(job.settings).total
    narrowed, packed_share = 1.0, None
    if job.packs_weights:
        packed_share = PACKED_SHARE.get(asked.precision) or bits_of(asked.precision) / bits_of(job.file_precision)
    elif job.file_precision == Precision.FP32:
        narrowed = WIDTH_BYTES.get(asked.precision, 4) / WIDTH_BYTES[Precision.FP32]
    weights = job.model.size * (packed_share or narrowed)
    if binding and job.has_fp16_cache(binding):
        narrowed = 0.5
    copies = 1 if _shares_cache(job) else 2
    if own_bits := format_run_by(asked.runtime).cache_bits(asked):
        copies, narrowed = 1, own_bits / 8 / max(part.element_bytes for part in job.decoder.cache)
    cache = copies * narrowed * job.decoder.cache_bytes(asked.batch, tokens)
    sequences = f"{asked.batch:,} sequences of " if asked.batch > 1 else ""
    parts = f"{size_text(weights)} of weights, and {size_text(cache)} of cache for {sequences}{tokens:,} tokens"
    return MemoryNeed(weights + cache, parts)
