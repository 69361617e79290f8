"""Where no limit can be named: the time cannot be true, the evidence is missing, or none binds."""

from ridgeline.explain.breakdown import break_down
from ridgeline.explain.engine import about_result, single_phase, unloaded_call
from ridgeline.explain.findings import UNEXPLAINED, Advice, Fact, Finding, Impact, Severity
from ridgeline.explain.rules.limits import OTHER_RUNTIME
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import IMPOSSIBLE, IMPOSSIBLE_GFLOPS, IMPOSSIBLE_WITH_CONVOLUTIONS, ResultDetails
from ridgeline.stats.roofline import Roof
from ridgeline_agents.protocol.enums import ONLY_OF_FILES, PACKED_WEIGHTS, FailureCode, Probe

# A time that is too short to be true

# `timing_fault` is for readers of the JSON, which has no severity to tell this from other unexplained times.
IMPOSSIBLE_RATE = Fact(
    "This is a timing fault: {{ call_ms | number }} ms a call means {{ gflops | number }} GFLOP/s, "
    "{% if times_ceiling %}{{ times_ceiling | number }}x this device's ceiling."
    "{% else %}more than any device can do.{% endif %}",
    evidence=["gflops", "times_ceiling", "timing_fault"],
)
DISCARD = Advice(
    "Do not use this number. Check that the timer waits for the device, then calibrate on a quiet machine."
)


@about_result(needs=[unloaded_call], rests_on=Evidence.STRUCTURE)
def timing_fault(details: ResultDetails) -> Finding | None:
    if details.evidence < Evidence.TIMES:  # then its ceilings may be what is wrong
        return None
    may_convolve = not details.layers or any("conv" in layer.op.lower() for layer in details.layers)
    impossible = IMPOSSIBLE_WITH_CONVOLUTIONS if may_convolve else IMPOSSIBLE
    times_ceiling = details.share(details.compute_floor_ms)
    if times_ceiling < impossible and details.gflops < IMPOSSIBLE_GFLOPS:
        return None
    fact = IMPOSSIBLE_RATE.of(
        call_ms=details.call_ms, gflops=details.gflops, times_ceiling=times_ceiling or None, timing_fault=True
    )
    return Finding(UNEXPLAINED, [fact], [DISCARD], Impact(Severity.INVALID), leaves=Evidence.STRUCTURE)


# Missing evidence

# It comes after anything that is known.
EVIDENCE_MISSING = Impact(Severity.NOTE, priority=0.05)

UNKNOWN_WORK = Fact("The model's work is unknown, so its time cannot be set against any ceiling.", evidence=["missing"])
UNCOUNTED_WORK = Fact(
    "The work of {{ operators | join(', ') }} could not be counted, and may be much of a call, "
    "so its time cannot be set against any ceiling.",
    evidence=["missing"],
)
NO_CEILING = Fact(
    "This device has no {{ name or 'matching' }} ceiling, "
    "so nothing says whether {{ gflops | number }} GFLOP/s is good."
    "{% if failed_probes %} {{ failed_probes | first_failure }}{% endif %}",
    evidence=["missing"],
)
NO_QUIET_CEILING = Fact(
    "The machine was too busy, or on battery, for a true {{ name or 'compute' }} ceiling, "
    "so nothing says whether {{ gflops | number }} GFLOP/s is good.",
    evidence=["missing"],
)
SWEEP_THE_MODEL = Advice("Sweep the ONNX model on this device with Ridgeline.")
SEE_THE_LAYERS = Advice("`ridgeline explain {{ result.short_id }} --verbose` lists its slowest layers.")
CALIBRATE = Advice("Run `ridgeline calibrate` on it.")
CALIBRATE_WHEN_QUIET = Advice("Run `ridgeline calibrate` when the machine is quiet and plugged in.")
NO_SUCH_PROBE = Advice("No probe measures that precision. Sweep an fp32 export beside it.")
MEND_THE_PROBE = Advice("Mend what stopped that probe.")


def _missing_ceiling(details: ResultDetails) -> tuple[Fact, Advice]:
    lacks_memory = details.compute_floor_ms is not None
    name = Probe.MEMORY if lacks_memory else details.precision
    failures = [failure for failure in details.failed_probes if (failure.probe == Probe.MEMORY) == lacks_memory]
    # A ceiling that is stored, yet gives no floor, was taken under load.
    roof = Roof(details.ceilings, details.result.device_id)
    stored = roof.gb_per_s() if lacks_memory else roof.gflops(details.precision)
    if stored or any(failure.code == FailureCode.TOO_BUSY for failure in failures):
        return NO_QUIET_CEILING.of(name=name, gflops=details.gflops, missing="ceilings"), CALIBRATE_WHEN_QUIET
    fact = NO_CEILING.of(name=name, gflops=details.gflops, failed_probes=failures, missing="ceilings")
    if name in ONLY_OF_FILES and name not in PACKED_WEIGHTS:
        return fact, NO_SUCH_PROBE
    return fact, MEND_THE_PROBE if failures else CALIBRATE


def _has_both_floors(details: ResultDetails) -> bool:
    return details.compute_floor_ms is not None and details.memory_floor_ms is not None


@about_result(needs=[unloaded_call])
def missing_evidence(details: ResultDetails) -> Finding | None:
    result = details.result
    if _has_both_floors(details) or result.encoder_ms:  # no one ceiling bounds two parts
        return None
    if details.macs is not None:
        fact, remedy = _missing_ceiling(details)
    elif result.uncounted:
        fact, remedy = UNCOUNTED_WORK.of(operators=result.uncounted, missing="macs"), SEE_THE_LAYERS.of(result=result)
    else:
        fact, remedy = UNKNOWN_WORK.of(missing="macs"), SWEEP_THE_MODEL
    return Finding(UNEXPLAINED, [fact], [remedy], EVIDENCE_MISSING)


# Time that is left over

# Time that nothing explains ranks below as much time that something does.
DISCOUNT = 0.5
# A mean is nearly always a little above the median. From this share of a call on, that is worth a word.
SLOW_CALLS_MATTER = 0.1

ABOVE_EVERY_FLOOR = Fact(
    "No one limit binds: {% if ceiling_share %}it reaches {{ ceiling_share | percent }} of its ceiling, and "
    "{% endif %}{{ share | percent }} of the {{ call_ms | number }} ms a call is unexplained."
    "{% if slow_share %} Another {{ slow_share | percent }} comes of calls that are slower than the median, "
    "{{ result.latency_ms | number }} ms.{% endif %}"
    "{% if result.uncounted %} The work of {{ result.uncounted | join(', ') }} is not counted.{% endif %}",
    evidence=["share", "ceiling_share"],
)
FIND_THE_DELAY = Advice("Look for what delays some calls, such as other work or power saving.")
TRY_ANOTHER_RUNTIME = Advice("Try another --runtime. " + SEE_THE_LAYERS.wording, OTHER_RUNTIME)


@about_result(needs=[unloaded_call, single_phase, _has_both_floors], is_remainder=True)
def no_limit_binds(details: ResultDetails) -> Finding:
    result, parts = details.result, break_down(details)
    share, slow_share = details.share(parts.unexplained), details.share(parts.slow_calls)
    if slow_share < SLOW_CALLS_MATTER:
        slow_share = 0
    fact = ABOVE_EVERY_FLOOR.of(
        result=result, call_ms=details.call_ms, share=share, ceiling_share=details.ceiling_share, slow_share=slow_share
    )
    on_kernels = [TRY_ANOTHER_RUNTIME.of(result=result), SEE_THE_LAYERS.of(result=result)]
    remedies = [FIND_THE_DELAY] if slow_share > share else on_kernels
    return Finding(UNEXPLAINED, [fact], remedies, Impact(Severity.NOTE, share=share, priority=DISCOUNT * share))
