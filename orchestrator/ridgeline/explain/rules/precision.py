"""Lower precision: whether it has fast kernels, what its conversions cost, what it gains, and what it gets wrong."""

import math
from dataclasses import replace

from ridgeline.core.point_key import MEASURED, has_files_precision
from ridgeline.core.records import Result
from ridgeline.explain.breakdown import LAGGING, slowest_operator
from ridgeline.explain.engine import (
    about_pair,
    about_result,
    eased_by,
    found_among,
    holding_back,
    settled_throughput,
    single_phase,
    terms_of,
)
from ridgeline.explain.findings import (
    UNEXPLAINED,
    Advice,
    Cause,
    Certainty,
    Experiment,
    Fact,
    Finding,
    Impact,
    Proposal,
    Severity,
    Step,
)
from ridgeline.explain.pair import MATTERS, Pair, Series
from ridgeline.explain.rules.limits import MOVING_BYTES, OTHER_RUNTIME
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import ResultDetails, floor_of
from ridgeline.stats.work import WIDTH_BYTES, bits_of
from ridgeline_agents.protocol.decoders import ACCURACY_LEVEL, INT8_LEVEL
from ridgeline_agents.protocol.enums import DeviceKind, Precision, Status

NO_FAST_PATH = Cause("no_fast_path", eased_by=["runtime", "device"], holds_back=["precision"])
# It defeats the purpose of the precision, so it comes before most other faults.
DEFEATED = Impact(Severity.FAULT, priority=0.8)


def was_derived(result: Result) -> bool:
    """Whether Ridgeline ran the user's fp32 file in a lower precision."""
    return result.source == MEASURED and result.precision != Precision.FP32 and not has_files_precision(result)


def _back_in_fp32(result: Result, allowed_gain: float = 1.0) -> Experiment | None:
    """Where there is an fp32 file: the experiment for a cause that keeps a lower precision from gaining over it."""
    if not was_derived(result):
        return None
    return Experiment("precision", Precision.FP32, helps=False, reversed=True, allowed_gain=allowed_gain)


# Packed weights on a kernel that wastes their small size

# Slower products matter only if they are this much of a call.
MOST_OF_A_CALL = 0.5
# A kernel that unpacks to floats is suspected from this many times its floor, and any other from that of fp32's.
FAR_FROM_FLOOR = 1.5

SLOW_PACKED_KERNEL = Fact(
    "{{ details.result.precision }} runs on a slow kernel: MatMulNBits takes {{ time_ms | number }} of the "
    "{{ details.call_ms | number }} ms a call, where the device's ceilings allow {{ floor_ms | number }}"
    "{% if time_ms > fp32_floor_ms %}, and {{ fp32_floor_ms | number }} for fp32 weights{% endif %}."
    "{% if in_float %} At accuracy_level {{ accuracy_level }} it unpacks the weights to floats.{% endif %}",
    evidence=["time_ms", "floor_ms", "fp32_floor_ms", "accuracy_level"],
)
COMPUTE_IN_INT8 = Advice(
    "Level 4 computes in int8: try --option accuracy_level=4, and export with that level.",
    Proposal(Step.TRY, ACCURACY_LEVEL, str(INT8_LEVEL)),
)
PACK_AGAIN = [
    Advice("Another --runtime may have a kernel for this packing.", OTHER_RUNTIME),
    Advice("Pack the fp32 model again, in blocks of 32 as Ridgeline does, or use it as it is."),
]


def _slow_packed_kernel(details: ResultDetails) -> Finding | None:
    result = details.result
    products = [cost for cost in details.costs if cost.layer.op == "MatMulNBits" and cost.layer.macs]
    time_ms = sum(cost.time_ms for cost in products)
    if details.share(time_ms) < MOST_OF_A_CALL or details.profile_is_doubtful:
        return None
    macs = sum(cost.layer.macs or 0 for cost in products)
    memory_ms = sum(cost.memory_ms or 0 for cost in products) or None
    floor_ms = floor_of(details.compute_ms(macs, Precision.INT8), memory_ms)
    weights = macs / (result.batch or 1) if terms_of(result).uses_each_weight_once else 0
    fp32_bytes = WIDTH_BYTES[Precision.FP32] * weights
    fp32_floor_ms = floor_of(details.compute_ms(macs, Precision.FP32), details.memory_ms(fp32_bytes, fp32_bytes))
    if not floor_ms or not fp32_floor_ms:
        return None
    in_float = result.device_kind == DeviceKind.CPU and result.accuracy_level not in (None, INT8_LEVEL)
    if time_ms < FAR_FROM_FLOOR * (floor_ms if in_float else fp32_floor_ms):
        return None
    fact = SLOW_PACKED_KERNEL.of(
        details=details,
        time_ms=time_ms,
        floor_ms=floor_ms,
        fp32_floor_ms=fp32_floor_ms,
        accuracy_level=result.accuracy_level,
        in_float=in_float,
    )
    if in_float:
        return Finding(NO_FAST_PATH, [fact], [COMPUTE_IN_INT8], DEFEATED, Experiment(ACCURACY_LEVEL, str(INT8_LEVEL)))
    return Finding(NO_FAST_PATH, [fact], PACK_AGAIN, DEFEATED, _back_in_fp32(result))


# Narrow arithmetic with no accelerated kernel

# A precision has kernels when at least this share of the work ran in it.
MOSTLY_RAN = 0.5
# It has a fast path when its ceiling is at least this many times fp32's.
FASTER = 1.2

# What the result's own runtime reached in the probes.
CEILINGS = Fact("", evidence=["precision_share", "fp32_ceiling_gflops", "ceiling_gflops"])
RAN_AS_ANOTHER = Fact(
    "{{ result.precision }} has no kernels here: {{ (1 - result.precision_share) | percent }} of the work ran "
    "{{ 'as ' ~ result.executed_precision if result.executed_precision else 'in another precision' }}."
)
SLOWER_THAN_FP32 = Fact(
    "{{ precision }} misses the fast path: {{ kernel }} runs at {{ gflops | number }} GFLOP/s, "
    "where fp32 reaches {{ fp32_ceiling | number }}"
    "{% if ceiling %} and {{ precision }} can reach {{ ceiling | number }}{% endif %}.",
    evidence=["gflops"],
)
CEILING_NO_HIGHER = Fact(
    "In the probes, {{ result.runtime or 'this device' }} is {{ 'hardly' if ceiling > fp32_ceiling else 'no' }} faster "
    "in {{ result.precision }}: its ceiling is {{ ceiling | number }} GFLOP/s, against {{ fp32_ceiling | number }} "
    "in fp32."
)
MATRIX_ENGINE_UNUSED = Fact(
    "No kernel of its {{ layers | counted('matrix layer') }} is named jit:ir, as those of the matrix engine are."
)
GO_AROUND_IT = [
    Advice("fp32 may be as fast here, so measure it too.", Proposal(Step.TRY, "precision", Precision.FP32)),
    Advice("Another --runtime may have better kernels for it.", OTHER_RUNTIME),
]
QUANTIZE_AGAIN = Advice(
    "Quantize the fp32 file again with unsigned activations and static convolutions, as Ridgeline's own recipe does."
)
UPDATE_THE_DRIVER = Advice("If this card has a matrix engine, as Arc cards do, update the driver and OpenVINO.")


def _slower_than_fp32(details: ResultDetails, ceiling: float | None, fp32_ceiling: float | None) -> Fact | None:
    precision = details.result.precision
    if not details.roof.gflops(precision):  # its layers have no floors of their own, so fp32's stand in
        details = replace(details, layers=[replace(layer, precision=Precision.FP32) for layer in details.layers])
    operator = slowest_operator(details)
    if not operator or not fp32_ceiling:
        return None
    first = operator.layers[0]
    gflops = 2 * sum(cost.layer.macs or 0 for cost in operator.layers) / operator.time_ms / 1e6
    if not first.is_matrix or gflops >= LAGGING * fp32_ceiling:
        return None
    return SLOWER_THAN_FP32.of(
        precision=precision, kernel=first.kernel, gflops=gflops, ceiling=ceiling, fp32_ceiling=fp32_ceiling
    )


def _layers_off_the_matrix_engine(details: ResultDetails) -> int:
    """Intel's cards show their matrix engine only in the names of OpenVINO's kernels. It is 0 if any used it."""
    if details.result.runtime != "openvino" or details.result.device_kind != DeviceKind.DGPU:
        return 0
    matrix_layers = [layer for layer in details.layers if layer.macs or "conv" in layer.op.lower()]
    return 0 if any("jit:" in (layer.kernel or "") for layer in matrix_layers) else len(matrix_layers)


def _slow_arithmetic(details: ResultDetails) -> Finding | None:
    """Gives the most direct evidence that there is."""
    result, share, remedies = details.result, details.result.precision_share, GO_AROUND_IT
    ceiling = details.own_roof.gflops(result.precision, result.threads)
    fp32_ceiling = details.own_roof.gflops(Precision.FP32, result.threads)
    if share is not None and share < MOSTLY_RAN:
        fact = RAN_AS_ANOTHER.of(result=result)
    elif slower := _slower_than_fp32(details, ceiling, fp32_ceiling):
        fact = slower
        if result.precision == Precision.INT8 and not was_derived(result):
            remedies = [QUANTIZE_AGAIN]
    elif ceiling and fp32_ceiling and ceiling < FASTER * fp32_ceiling:
        fact = CEILING_NO_HIGHER.of(result=result, ceiling=ceiling, fp32_ceiling=fp32_ceiling)
    elif layers := _layers_off_the_matrix_engine(details):
        fact, remedies = MATRIX_ENGINE_UNUSED.of(layers=layers), [UPDATE_THE_DRIVER]
    else:
        return None
    probed = CEILINGS.of(precision_share=share, fp32_ceiling_gflops=fp32_ceiling, ceiling_gflops=ceiling)
    return Finding(NO_FAST_PATH, [probed, fact], remedies, DEFEATED, _back_in_fp32(result))


@about_result(rests_on=Evidence.STRUCTURE)
def no_fast_path(details: ResultDetails) -> Finding | None:
    if details.result.precision in (None, Precision.FP32, Precision.MIXED):
        return None
    if details.result.accuracy_level is not None:  # packed weights save traffic, and promise no faster arithmetic
        return _slow_packed_kernel(details)
    return _slow_packed_kernel(details) or _slow_arithmetic(details)


# Layers that only cast, quantize or reorder data

CONVERSION_OVERHEAD = Cause("conversion_overhead", eased_by=["runtime"], holds_back=["precision"])
# Every quantized model converts at its edges. Below this share of a call, that is the ordinary price.
CONVERSIONS_MATTER = 0.2

CONVERSIONS = Fact(
    "{{ share | percent }} of a call goes to {{ layers | counted('layer') }} that only "
    "{{ 'converts' if layers == 1 else 'convert' }} data ({{ operators | join(', ') }}).",
    evidence=["share", "layers"],
)
CONVERT_LESS = Advice("Keep longer runs of the graph in one precision and layout.")
TOO_LITTLE_BETWEEN = Advice("The model does too little work between its input and its output to repay converting them.")


@about_result()
def conversion_overhead(details: ResultDetails) -> Finding | None:
    conversions = [cost for cost in details.costs if cost.is_conversion]
    share = details.share(sum(cost.time_ms for cost in conversions))
    if share < CONVERSIONS_MATTER:
        return None
    operators = list(dict.fromkeys(cost.layer.op for cost in conversions))
    fact = CONVERSIONS.of(share=share, layers=len(conversions), operators=operators)
    remedy = CONVERT_LESS if len(details.costs) - len(conversions) > 1 else TOO_LITTLE_BETWEEN
    # The conversions were timed, so no gain in spite of them rules them out.
    experiment = _back_in_fp32(details.result, allowed_gain=math.inf)
    return Finding(CONVERSION_OVERHEAD, [fact], [remedy], Impact(Severity.NOTE, share=share), experiment)


# Two precisions

# Orders the precisions, from the widest. The numbers are roughly bytes, and any other's name gives its bits.
WIDTHS: dict[str | None, float] = {Precision.TF32: 3, Precision.MIXED: 1.5}
# A precision's effect comes just before a batch's. That it gains nothing is the more surprising, and comes first.
GAINED, DID_NOT_GAIN = Impact(Severity.FAULT, priority=0.1), Impact(Severity.FAULT, priority=0.3)

PRECISION_GAIN = Fact(
    "{{ pair.values[1] }} gives {{ pair.gain | times }} the throughput of {{ pair.values[0] }}"
    "{% if ceiling_gain %}, where its compute ceiling is {{ ceiling_gain | number(2) }}x as high{% endif %}."
    "{% if beyond_ceiling %} So faster arithmetic does not account for the gain.{% endif %}"
)
USE_THE_LOWER = (
    "Use {{ proposal.value }} if "
    "{% if result.accuracy_drop_high is not none %}"
    "an accuracy drop of up to {{ '%.2f' | format(100 * [result.accuracy_drop_high, 0] | max) }} points will do."
    "{% elif result.wer_rise_high is not none %}"
    "a word error rate up to {{ '%.2f' | format(100 * [result.wer_rise_high, 0] | max) }} points higher will do."
    "{% elif result.rank_agreement %}a rank agreement of {{ '%.1f' | format(100 * result.rank_agreement) }}% will do."
    "{% elif result.kl_divergence %}a KL divergence of {{ '%.2g' | format(result.kl_divergence) }} will do."
    "{% elif result.cosine %}a cosine of {{ '%.4f' | format(result.cosine) }} to fp32 will do."
    "{% elif result.output_error %}an output error of {{ '%.2g' | format(result.output_error) }} will do."
    "{% else %}its outputs are good enough.{% endif %}"
)
STAY_WITH_THE_WIDER = "Choose {{ proposal.value }} over {{ narrow }}."
PROFILE_IT = Advice("Only kernel names show whether the fast path ran: profile it (benchmark_app -pc shows jit:ir).")


def _narrowness(result: Result) -> float:
    return -WIDTHS.get(result.precision, bits_of(result.precision or "") / 8)


def _each_against_the_widest(series: Series) -> list[Pair]:
    widest, *others = series.results
    return [series.pair(widest, lower) for lower in others]


def _ceiling_gain(pair: Pair) -> float | None:
    wide = pair.base.roof.gflops(pair.values[0], pair.base.result.threads)
    narrow = pair.changed.roof.gflops(pair.values[1], pair.changed.result.threads)
    return narrow / wide if wide and narrow else None


def _did_not_gain(pair: Pair, fact: Fact) -> Finding:
    if reason := holding_back("precision", pair.changed):
        return pair.explained_by(reason, fact, at_least=DID_NOT_GAIN, borne_out=pair.surely_did_not_gain)
    if not pair.changed.layers and pair.changed.result.source != MEASURED and single_phase(pair.changed):
        return pair.finding(NO_FAST_PATH, [fact], PROFILE_IT, DID_NOT_GAIN)
    wide, narrow = pair.values
    remedy = Advice(STAY_WITH_THE_WIDER, Proposal(Step.USE, "precision", wide)).of(narrow=narrow)
    return pair.finding(UNEXPLAINED, [fact], remedy, DID_NOT_GAIN)


@about_pair("precision", needs=[settled_throughput], order_by=_narrowness, pick=_each_against_the_widest)
def lower_precision(pair: Pair) -> Finding:
    if workloads_own := terms_of(pair.base.result).precision_gain:
        fact, beyond_ceiling = workloads_own(pair), False
    else:
        ceiling_gain = _ceiling_gain(pair)
        beyond_ceiling = pair.gained and ceiling_gain is not None and ceiling_gain < MATTERS
        fact = PRECISION_GAIN.of(pair=pair, ceiling_gain=ceiling_gain, beyond_ceiling=beyond_ceiling)
    if not pair.gained:
        return _did_not_gain(pair, fact)
    # Narrower numbers save arithmetic and traffic alike, so the gain alone does not show which one bound.
    limit = found_among(MOVING_BYTES, pair.base) if beyond_ceiling else eased_by("precision", pair.base)
    remedy = Advice(USE_THE_LOWER, Proposal(Step.USE, "precision", pair.values[1])).of(result=pair.changed.result)
    return pair.gain_from_easing(limit, fact, remedy, GAINED)


# Outputs that are wrong, so that the speed does not count. Other work cannot cause that.

WRONG_OUTPUT = Cause("wrong_output", takes_time=False)
SATURATION = Cause("saturation", takes_time=False)
# Either rules a setting out whatever its speed, so they come before any fault that only costs time.
WRONG, SATURATED = Impact(Severity.FAULT, priority=1.1), Impact(Severity.FAULT, priority=1.05)
# A smaller relative L2 error is lost in that of rounding to int8.
NOTABLE_SATURATION = 0.01

WRONG_OUTPUTS = Fact(
    "The outputs of {{ result.short_id }} are wrong.{% if result.reason %} {{ result.reason }}{% endif %}",
    evidence=["output_error"],
)
SATURATES = Fact(
    "This file's int8 sums saturate on a CPU without VNNI, such as this one: on ONNX Runtime, its outputs have "
    "a relative error of {{ saturation_error | number }} against the same file with exact sums.",
    evidence=["saturation_error"],
)
REDUCE_THE_RANGE = Advice(
    "For this CPU, quantize it with reduce_range, as a sweep of its fp32 model with --precision int8 does. "
    "On ONNX Runtime, --option exact_int8=1 runs this file exactly, but more slowly."
)
CALIBRATE_ON_REAL_DATA = Advice(
    "Do not ship it. Made-up inputs can mislead the quantizer and the check, so sweep again with real --input."
)
JUDGE_ON_THE_TASK = Advice("Do not ship it, unless your task can bear that error. If it can, raise --tolerance.")
TRY_MIXED = Advice(
    "Do not ship it. --precision mixed keeps such layers in float.", Proposal(Step.TRY, "precision", Precision.MIXED)
)
DO_NOT_SHIP = Advice("Do not ship it.")


def _saturation(result: Result) -> list[Fact]:
    error = result.saturation_error or 0
    return [SATURATES.of(saturation_error=error)] if error >= NOTABLE_SATURATION else []


def _remedies(result: Result) -> list[Advice]:
    if _saturation(result):
        return [REDUCE_THE_RANGE]
    if result.output_error is None or result.precision == Precision.FP32:
        return [DO_NOT_SHIP]
    we_quantized_it = result.precision == Precision.INT8 and was_derived(result)
    if we_quantized_it and not result.has_real_samples:
        return [CALIBRATE_ON_REAL_DATA]
    return [TRY_MIXED, JUDGE_ON_THE_TASK] if we_quantized_it and result.float_layers else [JUDGE_ON_THE_TASK]


@about_result(rests_on=Evidence.STRUCTURE)
def wrong_output(details: ResultDetails) -> Finding | None:
    result = details.result
    if result.status != Status.WRONG_OUTPUT:
        return None
    facts = [WRONG_OUTPUTS.of(result=result, output_error=result.output_error), *_saturation(result)]
    return Finding(WRONG_OUTPUT, facts, _remedies(result), WRONG, certainty=Certainty.CONFIRMED)


@about_result(rests_on=Evidence.STRUCTURE)
def saturation(details: ResultDetails) -> Finding | None:
    """Where that alone does not make the outputs wrong."""
    result = details.result
    facts = _saturation(result)
    if not facts or result.status == Status.WRONG_OUTPUT:
        return None
    # The two runs behind its figure are the experiment, but they are ONNX Runtime's.
    certainty = Certainty.CONFIRMED if result.runtime == "onnxruntime" else Certainty.SUSPECTED
    return Finding(SATURATION, facts, [REDUCE_THE_RANGE], SATURATED, certainty=certainty)
