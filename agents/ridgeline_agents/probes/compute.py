"""Matrix products and convolutions, from too small to fill the device to large enough."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ridgeline_agents.errors import Unsupported, WrongOutput
from ridgeline_agents.probes.cases import Case, Form, Numbers
from ridgeline_agents.probes.runner import ProbeRunner, high, window_rates
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CeilingKind, DeviceKind, Precision, Recipe
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint
from ridgeline_agents.protocol.tasks import ProbeJob

MATRIX_SIDES = (64, 128, 256, 512, 1024, 2048, 4096, 8192)
# The side of the largest product that a device of each kind needs in order to be full.
LARGEST_SIDES = {DeviceKind.DGPU: 8192, DeviceKind.GPU: 8192, DeviceKind.IGPU: 4096}
SMALL_DEVICE_SIDE = 1024
# A CPU with more cores than this is given products as large as an integrated GPU's.
MANY_CORES = 16
# Products of a few rows, as in a model at a small batch.
FEW_ROWS = (1, 8, 64)
FEW_ROWS_SIDE = 1024
# The convolution is one from the middle of a ResNet. Each batch is tried where the largest side is at least its value.
CONV_CHANNELS = 128
CONV_SIDE = 28
CONV_BATCHES = {1: 0, 16: 4096, 256: 8192}
# The product whose profile shows in what precision the device really works.
PROFILED_SIZES = (256, 256, 256)
# The products that stand in for a whole curve, where a rough figure will do.
ROUGH_SIDES = (256, 512)
# A case whose call would take longer than this adds time and no knowledge.
LONGEST_CALL_S = 0.15
# A burst of other work, or threads that start on one core, can halve a rate for a second. So the fastest products
# are timed in short visits, each with a fresh session, and thread counts take turns.
FASTEST_PRODUCTS = 2
VISITS = 3
VISIT_S = 0.1
# All cores that give less than this times one were most likely disturbed throughout, and are measured again.
LEAST_SCALING = 1.5
RETRIES = 2

# GFLOP/s by case.
Curve = dict[Case, float]


@dataclass(frozen=True)
class _Peak:
    """The best rate at one thread count, and the curve that led to it."""

    gflops: float
    curve: Curve


def _largest_side(job: ProbeJob) -> int:
    if job.device_kind in LARGEST_SIDES:
        return LARGEST_SIDES[job.device_kind]
    if (job.settings.threads or 0) > MANY_CORES:
        return LARGEST_SIDES[DeviceKind.IGPU]
    return SMALL_DEVICE_SIDE


def _numbers(precision: Precision, binding: RuntimeBinding) -> list[Numbers]:
    """What files in this precision hold, the usual sort first."""
    if precision == Precision.INT8:
        if binding.recipes[precision] == Recipe.INT8_SYMMETRIC:
            return [Numbers.S8S8]
        return [Numbers.U8S8, Numbers.S8S8]
    if precision == Precision.FP16 and binding.recipes[precision] != Recipe.NONE:
        return [Numbers.FP16]
    return [Numbers.FP32]


def cases(job: ProbeJob, binding: RuntimeBinding) -> list[Case]:
    precision = job.settings.precision
    largest = _largest_side(job)
    plain = [Case(Form.MATMUL, (side, side, side)) for side in MATRIX_SIDES if side <= largest]
    plain += [Case(Form.MATMUL, (rows, FEW_ROWS_SIDE, FEW_ROWS_SIDE)) for rows in FEW_ROWS]
    conv_batches = [batch for batch, least_side in CONV_BATCHES.items() if largest >= least_side]
    plain += [Case(Form.CONV, (batch, CONV_CHANNELS, CONV_SIDE)) for batch in conv_batches]
    integer = precision == Precision.INT8 and binding.runtime == "onnxruntime"
    return [
        replace(case, numbers=numbers, integer=integer) for numbers in _numbers(precision, binding) for case in plain
    ]


def _would_take_too_long(case: Case, so_far: Curve) -> bool:
    return bool(so_far) and case.flops / max(so_far.values()) / 1e9 >= LONGEST_CALL_S


def measure_curve(runner: ProbeRunner, family: Sequence[Case], threads: int | None) -> Curve:
    """GFLOP/s of each case that the device gets right, and finishes in good time."""
    curve: Curve = {}
    for case in sorted(family, key=lambda case: case.flops):
        if _would_take_too_long(case, curve):
            continue
        try:
            curve[case] = runner.rate(case, threads) * case.flops / 1e9
        except WrongOutput:
            continue
        except Unsupported:
            if case.form == Form.MATMUL:  # the ceiling can do without convolutions
                raise
    if not fastest_products(curve):
        raise WrongOutput(f"Every matrix product in {family[0].numbers} gave wrong numbers. Suspect the driver.")
    return curve


def fastest_products(curve: Curve) -> list[Case]:
    """The best first. Never a convolution, whose nominal work Winograd's method partly skips."""
    products = [case for case in curve if case.form == Form.MATMUL]
    return sorted(products, key=lambda case: -curve[case])[:FASTEST_PRODUCTS]


def _revisit(runner: ProbeRunner, curves: dict[int | None, Curve]) -> dict[int | None, _Peak]:
    """Time each curve's fastest products again, with more care. Both dicts are by thread count."""
    rates: dict[tuple[int | None, Case], list[float]] = defaultdict(list)
    for _ in range(VISITS):
        for threads, curve in curves.items():
            for case in fastest_products(curve):
                with runner.ready(case, threads) as call:
                    rates[threads, case] += window_rates(call, VISIT_S)
    peaks = {}
    for threads, curve in curves.items():
        gflops = max(high(rates[threads, case]) * case.flops / 1e9 for case in fastest_products(curve))
        peaks[threads] = _Peak(gflops, curve)
    return peaks


def _careful_peaks(runner: ProbeRunner, family: Sequence[Case]) -> dict[int | None, _Peak]:
    curves = {threads: measure_curve(runner, family, threads) for threads in runner.thread_counts}
    peaks = _revisit(runner, curves)
    most = runner.thread_counts[-1]
    if most in (None, 1):
        return peaks
    for _ in range(RETRIES):
        if peaks[most].gflops >= LEAST_SCALING * peaks[1].gflops:
            break
        again = _revisit(runner, {most: measure_curve(runner, family, most)})[most]
        if again.gflops > peaks[most].gflops:
            peaks[most] = again
    return peaks


def _rough_peaks(runner: ProbeRunner, family: Sequence[Case]) -> dict[int | None, _Peak]:
    few = [case for case in family if case.sizes[0] in ROUGH_SIDES]
    curves = {threads: measure_curve(runner, few, threads) for threads in runner.thread_counts}
    return {threads: _Peak(curve[fastest_products(curve)[0]], curve) for threads, curve in curves.items()}


def _variant(numbers: Numbers, asked: str, reported: str | None) -> str | None:
    notes: list[str] = [numbers] if asked == Precision.INT8 else []
    if not reported:
        notes.append("precision not reported")
    elif reported != asked:
        notes.append(f"asked as {asked}")
    return ", ".join(notes) or None


def measure(runner: ProbeRunner, all_cases: Sequence[Case]) -> Iterator[Ceiling]:
    asked = runner.job.settings.precision
    usual_numbers = all_cases[0].numbers
    for numbers in dict.fromkeys(case.numbers for case in all_cases):
        family = [case for case in all_cases if case.numbers == numbers]
        reported = runner.executed_precision(next(case for case in family if case.sizes == PROFILED_SIZES))
        executed = reported or asked
        # No result is set against an emulated precision or the unusual sort of int8, so a rough figure will do.
        deserves_care = executed == asked and numbers == usual_numbers
        peaks = _careful_peaks(runner, family) if deserves_care else _rough_peaks(runner, family)
        for threads, peak in peaks.items():
            yield Ceiling(
                kind=CeilingKind.COMPUTE,
                value=peak.gflops,
                unit="GFLOP/s",
                precision=executed,
                variant=_variant(numbers, asked, reported),
                threads=threads,
                curve=[CurvePoint(case.name, case.flops, gflops) for case, gflops in peak.curve.items()],
            )
