"""Binds an encoder's inputs as those of any call, and adds the decoder that answers it."""

from dataclasses import replace

from ridgeline.core.axes import GENERATE, MAX_TOKENS
from ridgeline.core.errors import RidgelineError
from ridgeline.formats import MAIN, Model
from ridgeline.formats.ports import past_length
from ridgeline.measure.planning.binder import Call
from ridgeline.measure.planning.files import SweepFiles
from ridgeline.measure.planning.spec import SweepSpec
from ridgeline.workloads.calls import binding as calls
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import IoMode, Precision
from ridgeline_agents.protocol.tasks import Job

READS_WHOLE_TEXT = False
MADE_UP = "With no --input, every answer has --max-tokens tokens."
tolerance = distance_tolerance = calls.tolerance
least_memory = calls.least_memory


def unasked_axes(spec: SweepSpec) -> dict[str, int]:
    """The length of a past is for a single step of the decoder."""
    return {"max_tokens": MAX_TOKENS if spec.input else GENERATE} if past_length(spec.first_dims) is None else {}


def check_flags(spec: SweepSpec) -> None:
    calls.check_flags(spec)
    unfit = {
        "--streams": any(streams > 1 for streams in spec.streams),
        "--io device": IoMode.DEVICE in spec.io,
        "--batch-delay-ms": spec.batch_delay_ms,
        "--precision mixed": Precision.MIXED in spec.precision,
    }
    for flag in filter(unfit.get, unfit):
        raise RidgelineError(f"{flag} is not for an encoder with a decoder. Leave it out.")


def bind(start: Call, spec: SweepSpec, files: SweepFiles) -> list[Call]:
    model = start.model
    decoder = model.main.find_decoder(spec.first_dims) if model.fed is not model.main else None
    if not decoder or not decoder.answering:
        raise RidgelineError(f"--max-tokens is for an encoder with a decoder, and {model.name} is not one.")
    room = decoder.context and decoder.context - len(decoder.answering.start)
    if room and max(spec.max_tokens) > room:
        raise RidgelineError(f"{model.name} has room for an answer of {room:,} tokens. Add --max-tokens {room}.")
    files.check_parent_of(model)
    of_encoder = calls.calls_of(replace(start, model=replace(model, parts={MAIN: model.fed})), spec, files)
    if files.labels:
        calls.check_labels(files.labels, of_encoder[0].job.inputs)
    return [
        replace(
            call,
            job=replace(call.job, settings=replace(call.job.settings, max_tokens=most), decoder=decoder, rebatch=False),
            notes=call.notes if files.arrays else [*call.notes, MADE_UP],
        )
        for most in spec.max_tokens
        for call in of_encoder
    ]


def refusal(job: Job, binding: RuntimeBinding) -> str | None:
    assert job.decoder
    if not binding.generates:
        return f"{binding.runtime} cannot generate on this device: it needs calls of changing shapes, and a cache."
    if any(part.of_encoder for part in job.decoder.cache) and binding.runtime != "onnxruntime":
        return "Only ONNX Runtime runs a merged decoder beside its encoder. Give its model.safetensors instead."
    return None


def count_work(model: Model, job: Job) -> None:
    """It depends on the answer, and no one ceiling bounds both parts."""
