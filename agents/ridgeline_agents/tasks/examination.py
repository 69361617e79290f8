"""What is done once for a point, after its first trial: check its outputs, and take a profile."""

from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from ridgeline_agents.cache.product import Product
from ridgeline_agents.errors import JobError
from ridgeline_agents.machine import host
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.enums import CheckVerdict, Precision, Status
from ridgeline_agents.protocol.files import digest
from ridgeline_agents.protocol.measurements import Check, Examination, Layer, OutputSketch, Timing
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.tasks import verify
from ridgeline_agents.tasks.local_job import LocalJob
from ridgeline_agents.tasks.variants import Variant
from ridgeline_agents.trial import profiling, reference
from ridgeline_agents.trial.loading import LocalModel
from ridgeline_agents.trial.tensors import load_outputs

# A profile covers about this long.
PROFILE_MS = 100
# A layer's time is the lower median over calls, so that of two, one may be pre-empted.
LEAST_PROFILE_CALLS = 2
# Enough for each layer's median, and it keeps the profile of a large graph small.
MOST_PROFILE_CALLS = 15
# What runs the reference for an ONNX file.
REFERENCE_RUNTIME = "onnxruntime"
REFERENCE_ADAPTER = "ridgeline_agents.runtimes.onnxruntime"
REFERENCE_TARGET = "CPUExecutionProvider"
NO_FP32_REFERENCE = "this file has no fp32 reference. Name its float model with --parent"


def check_outputs(local: LocalJob, planned: verify.Plan, outputs_path: str) -> Check:
    """Compare the outputs that a trial saved with the reference's."""
    job = local.job
    try:
        reference_path = _reference_outputs(local, planned.samples)
    except JobError as error:
        if error.status == Status.CANCELLED:
            raise
        return Check(CheckVerdict.UNVERIFIED, f"the reference did not run ({str(error).rstrip('.')})")
    singles = load_outputs(str(reference_path))
    check = verify.compare(planned, load_outputs(outputs_path), singles, job.tolerance, job.erratic, job.ranked_outputs)
    if not job.parent and job.file_precision != Precision.FP32:
        check = _against_itself(check)
    sketch = codec.decode(OutputSketch, reference_path.with_name(reference.SKETCH_FILE).read_text())
    erratic = verify.RANDOM_OUTPUTS if singles and not verify.is_repeatable(singles) else job.erratic
    return replace(check, sketch=replace(sketch, erratic=erratic))


def _against_itself(check: Check) -> Check:
    """A file that was its own reference can show a wrong answer, but not its distance from fp32."""
    if check.verdict == CheckVerdict.WRONG:
        return Check(CheckVerdict.WRONG, check.reason)
    return Check(CheckVerdict.UNVERIFIED, check.reason or NO_FP32_REFERENCE)


def _reference_outputs(local: LocalJob, samples: list[int]) -> Path:
    files = local.job.parent or local.job.model
    model = LocalModel(
        path=str(local.files.path(files)),
        adapter=REFERENCE_ADAPTER,
        target=REFERENCE_TARGET,
        settings=Settings(runtime=REFERENCE_RUNTIME, threads=host.usable_cores()),
        inputs=local.locate(local.single_inputs),
    )
    interpreter = runtime_version = None
    binding = local.binding
    lacks_usual_runtime = binding.reference is not None and find_spec(REFERENCE_RUNTIME) is None
    if files.format != "onnx" or lacks_usual_runtime:  # the point's own runtime then gives it, on the CPU
        if binding.reference is None:
            raise JobError(f"{binding.runtime} names no device for a reference")
        settings = replace(model.settings, runtime=binding.runtime)
        model = replace(model, adapter=local.adapter, target=binding.reference, settings=settings)
        interpreter, runtime_version = local.interpreter, binding.version

    def make(folder: Path) -> Product:
        request = reference.ReferenceRequest(model, samples, str(folder))
        return local.runner.run(reference.PROGRAM, request, local.job.timeout_s, interpreter)

    # Made-up inputs come from numpy's generator, which may change between its versions.
    key = digest([codec.to_data(model), samples, runtime_version, version("numpy"), reference.SKETCH_FILE])
    path, _ = local.cached(key, make)
    return path


def profile_request(local: LocalJob, variant: Variant, timing: Timing) -> profiling.ProfileRequest:
    """`timing` is that of the variant's trial."""
    calls = int(PROFILE_MS / min(timing.times_ms))
    return profiling.ProfileRequest(local.model(variant.path), max(LEAST_PROFILE_CALLS, min(calls, MOST_PROFILE_CALLS)))


def examine(variant: Variant, check: Check, profile: Callable[[], list[Layer]]) -> Examination:
    """Take the variant's profile, and gather all that is known of it."""
    notes = list(variant.notes)
    layers: list[Layer] = []
    try:
        layers = profile()
    except JobError as error:
        if error.status == Status.CANCELLED:
            raise
        notes.append(f"The profiling run failed, so what executed is unknown: {error}")
    return Examination(
        check=check,
        layers=layers,
        notes=notes,
        recipe="; ".join(variant.recipes) or None,
        variant_sha256=variant.sha256,
        build_ms=variant.build_ms,
    )
