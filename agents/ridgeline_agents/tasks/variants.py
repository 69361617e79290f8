"""Makes the file that a trial runs: in the precision asked for, at its batch, and in the runtime's own format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ridgeline_agents import prepare
from ridgeline_agents.errors import JobError, Unsupported
from ridgeline_agents.machine import host
from ridgeline_agents.processes.program import Program
from ridgeline_agents.processes.runner import Died
from ridgeline_agents.protocol.decoders import ACCURACY_LEVEL
from ridgeline_agents.protocol.devices import WITH_FP16_CACHE
from ridgeline_agents.protocol.enums import Compilation, Feeding, Precision, Recipe
from ridgeline_agents.protocol.measurements import Blame, Product
from ridgeline_agents.protocol.settings import Input, Settings, parts_of
from ridgeline_agents.protocol.tasks import Job
from ridgeline_agents.protocol.workload import workload_of
from ridgeline_agents.tasks import AnyMakeRequest, LocalJob, Made, is_onnx
from ridgeline_agents.trial.loading import BUILD, DERIVE, BuildRequest, LocalModel
from ridgeline_agents.trial.tensors import LocalInputs

# Converting a model may take this many times as long as a trial is allowed.
PREPARE_TIMEOUTS = 4
# The most values in an input that sets shapes, by TensorRT's own limit.
MOST_SHAPE_VALUES = 64
# Nobody asked for the search that explains a wrong int8, so it gets little time.
BLAME_S = 60
NEED_DATA = (Recipe.INT8, Recipe.INT8_DYNAMIC, Recipe.INT8_STATIC, Recipe.INT8_SYMMETRIC)
ACCURACY_LEVELS = ("0", "1", "2", "3", "4")


@dataclass(frozen=True)
class Variant:
    """The file to run, and its key in the cache. `sha256` is None while the model is still the user's own.

    `calibrated_on` has the numbers of real samples. `built_from` is set if the file is in its runtime's own format.
    """

    path: Path
    key: str
    sha256: str | None = None
    recipes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    build_ms: float | None = None
    calibrated_on: tuple[int, ...] = ()
    weight_bits: int | None = None
    blame: Blame | None = None
    built_from: "Variant | None" = None
    weight_types: dict[str, str] = field(default_factory=dict)

    def followed_by(self, made: Made[Product]) -> "Variant":
        """The variant that was made from this one."""
        product = made.product
        return Variant(
            path=made.path,
            key=made.key,
            sha256=product.sha256 or self.sha256,
            recipes=(*self.recipes, product.recipe) if product.recipe else self.recipes,
            notes=(*self.notes, product.note) if product.note else self.notes,
            build_ms=product.build_ms,
            calibrated_on=product.calibrated_on or self.calibrated_on,
            weight_bits=product.weight_bits or self.weight_bits,
            blame=product.blame or self.blame,
            weight_types=product.weight_types,
        )


def needs_rebatching(job: Job) -> bool:
    return job.rebatch and job.settings.batch > 1 and is_onnx(job.original or job.model)


def variant_for(local: LocalJob) -> Variant:
    """Each step runs only if the job needs it, and only if the cache lacks its product."""
    job = local.job
    source = job.original or job.model
    variant = Variant(local.path(source), source.sha256)
    if job.settings.rewrite:
        variant = rewritten(local, variant, parts_of(job.settings.rewrite))
    recipe = job.recipe_on(local.binding)
    if recipe and job.settings.precision != job.file_precision:
        variant = _converted(local, variant, recipe)
    if job.calibration not in ((), local.single_inputs):  # none of its own samples calibrated it
        variant = replace(variant, calibrated_on=())
    if ACCURACY_LEVEL in job.settings.options:
        level = job.settings.options[ACCURACY_LEVEL]
        if level not in ACCURACY_LEVELS:
            raise Unsupported(f"{ACCURACY_LEVEL} is 0 (the input's type), 1 (fp32), 2 (fp16), 3 (bf16) or 4 (int8).")
        at_level = prepare.LevelRequest(source=str(variant.path), level=int(level))
        variant = variant.followed_by(_made(local, prepare.SET_LEVEL, at_level))
    if needs_rebatching(job):
        request = prepare.RebatchRequest(source=str(variant.path), inputs=local.single_inputs, batch=job.settings.batch)
        variant = variant.followed_by(_made(local, prepare.REBATCH, request))
    if Feeding.UINT8 in parts_of(job.settings.requests):  # last, so that all before it are shared
        variant = rewritten(local, variant, (Feeding.UINT8,), _calibration(local))
    if local.binding.compiles:
        variant = _built(local, variant)
    return variant


def rewritten(local: LocalJob, source: Variant, names: tuple[str, ...], inputs: LocalInputs | None = None) -> Variant:
    job = local.job
    request = prepare.RewritesRequest(
        source=str(source.path),
        names=names,
        outputs=job.outputs,
        last_of=workload_of(job.settings).last_of(job),
        inputs=inputs,
    )
    return source.followed_by(_made(local, prepare.REWRITE, request))


def _calibration(local: LocalJob) -> LocalInputs:
    return local.locate(local.job.calibration or local.single_inputs)


def _made(local: LocalJob, program: Program[AnyMakeRequest, Product], request: AnyMakeRequest) -> Made[Product]:
    """The path of the request's source has that model's hash or key in it."""
    return local.make(program, request, depends_on=[request, prepare.EDITION], timeouts=PREPARE_TIMEOUTS, hashed=True)


def _conversion(local: LocalJob, source: Path, recipe: str) -> prepare.ConvertRequest:
    # Without data in its request, one file serves every shape and fill.
    calibration = _calibration(local) if recipe in NEED_DATA else LocalInputs(())
    cpu = None
    if recipe in NEED_DATA and local.binding.on_cpu:
        cpu = " ".join([host.cpu_name(), *host.cpu_device().capabilities])
    in_fp32 = workload_of(local.job.settings).outputs_in_fp32(local.job) if recipe in WITH_FP16_CACHE else ()
    return prepare.ConvertRequest(
        source=str(source),
        recipe=recipe,
        calibration=calibration,
        outputs_in_fp32=in_fp32,
        cpu=cpu,
        tuning=parts_of(local.job.settings.quantize),
    )


def _search(job: Job, conversion: prepare.ConvertRequest, limit_s: float) -> prepare.SearchRequest:
    return prepare.SearchRequest(
        **vars(conversion),
        tolerance=job.tolerance,
        halves_error=job.mixing_s is not None,
        ranked_outputs=job.ranked_outputs,
        limit_s=limit_s,
        threads=host.usable_cores(),
    )


def _derived(local: LocalJob, source: Variant) -> Made[Product]:
    """One file serves all the devices of the runtime's version."""
    settings = Settings(runtime=local.binding.runtime, precision=local.job.settings.precision)
    model = LocalModel(
        path=str(source.path), adapter=local.adapter, target="", settings=settings, inputs=LocalInputs(())
    )
    request = BuildRequest(model=model, shapes={})
    depends_on = [request, local.binding.version]
    return local.make(DERIVE, request, depends_on=depends_on, timeouts=PREPARE_TIMEOUTS, hashed=True)


def _converted(local: LocalJob, source: Variant, recipe: str) -> Variant:
    job, conversion = local.job, _conversion(local, source.path, recipe)
    try:
        if recipe == Recipe.BY_RUNTIME:
            return source.followed_by(_derived(local, source))
        if job.settings.precision == Precision.MIXED:
            search = _search(job, conversion, limit_s=job.mixing_s or job.timeout_s * (PREPARE_TIMEOUTS - 1))
            return source.followed_by(_made(local, prepare.MIX, search))
        return source.followed_by(_made(local, prepare.CONVERT, conversion))
    except JobError as error:
        raise JobError(f"Converting to {job.settings.precision}: {error}", error.status, error.code) from None


def blame_for(local: LocalJob, samples: Sequence[int]) -> Blame | None:
    """The layers that make the job's int8 wrong on these samples. None if the runtime quantizes by itself."""
    recipe = local.job.recipe_on(local.binding)
    if recipe not in NEED_DATA:
        return None
    conversion = _conversion(local, local.path(local.job.model), recipe)
    request = replace(_search(local.job, conversion, BLAME_S), blame_on=tuple(samples))
    made = local.make(prepare.MIX, request, depends_on=[request, prepare.EDITION], timeouts=PREPARE_TIMEOUTS)
    return made.product.blame


def _built(local: LocalJob, source: Variant) -> Variant:
    binding, request = local.binding, _build_request(local, source)
    # An engine fits only the runtime's version and the very card that it was built on, which the sensor identifies.
    depends_on = [request, binding.version, binding.sensor, prepare.EDITION]
    try:
        made = local.make(
            BUILD, request, depends_on=depends_on, timeouts=PREPARE_TIMEOUTS, interpreter=local.interpreter
        )
    except Died as error:
        raise Unsupported(f"{binding.runtime} crashed while converting the model. {error}", error.code) from error
    return replace(source.followed_by(made), built_from=source)


def _build_request(local: LocalJob, source: Variant) -> BuildRequest:
    """It holds only what the build depends on, so that other points find the product in the cache."""
    asked = local.job.settings
    settings = Settings(runtime=local.binding.runtime)
    inputs: tuple[Input, ...] = ()
    if local.binding.compiles == Compilation.PER_SHAPE:
        settings = replace(settings, precision=asked.precision, options=asked.options)
        inputs = local.job.inputs
    may_set_shapes = [spec for spec in inputs if len(spec.shape) <= 1 and math.prod(spec.shape) <= MOST_SHAPE_VALUES]
    model = replace(local.model(source.path), settings=settings, inputs=local.locate(may_set_shapes))
    return BuildRequest(model=model, shapes={spec.name: spec.shape for spec in inputs})
