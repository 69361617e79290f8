"""Matrix products and convolutions, from too small to fill the device to large enough."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ridgeline_agents.errors import Unsupported, WrongOutput
from ridgeline_agents.probes.cases import Case, Form, Numbers
from ridgeline_agents.probes.runner import ProbeRunner, high, window_rates_together
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CeilingKind, DeviceKind, Precision, Recipe
from ridgeline_agents.protocol.measurements import ON_EACH_CORE, Ceiling, CurvePoint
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
VISIT_S = 0.06
# A brief probe makes no more visits once they have reached this share of the curve's best.
CONFIRMED_SHARE = 0.97
# All cores that give less than this times one were most likely disturbed throughout, and are measured again.
LEAST_SCALING = 1.5
RETRIES = 2

# GFLOP/s by case.
Curve = dict[Case, float]


@dataclass(frozen=True)
class _Visit:
    """One way to keep some threads busy: all on one product, or each on a product of its own."""

    case: Case
    threads: int | None
    on_each_core: bool = False

    @property
    def name(self) -> str:
        return self.case.name + (ON_EACH_CORE if self.on_each_core else "")


# GFLOP/s by visit.
_Visited = dict[_Visit, float]


def _largest_side(job: ProbeJob) -> int:
    has_many_cores = (job.settings.threads or 0) > MANY_CORES
    return LARGEST_SIDES.get(job.device_kind, LARGEST_SIDES[DeviceKind.IGPU] if has_many_cores else SMALL_DEVICE_SIDE)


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
    sorts = _numbers(precision, binding)
    return [replace(case, numbers=numbers, integer=integer) for numbers in sorts for case in plain]


def measure_curve(runner: ProbeRunner, family: Sequence[Case], threads: int | None) -> Curve:
    """GFLOP/s of each case that the device gets right, and finishes in good time."""
    curve: Curve = {}
    for case in sorted(family, key=lambda case: case.flops):
        can_set_ceiling = case.form == Form.MATMUL and len(set(case.sizes)) == 1
        would_take_too_long = bool(curve) and case.flops / max(curve.values()) / 1e9 >= LONGEST_CALL_S
        if would_take_too_long or (runner.is_late and not can_set_ceiling):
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


def _visits(curves: dict[int | None, Curve], threads: int | None) -> list[_Visit]:
    """Threads that share a product wait for each other, so the best of one thread is also tried on each core."""
    visits = [_Visit(case, threads) for case in fastest_products(curves[threads])]
    if threads in (None, 1):
        return visits
    return [visits[0], _Visit(fastest_products(curves[1])[0], threads, on_each_core=True)]


def _confirms(visited: _Visited, curve: Curve, threads: int | None) -> bool:
    best = max(gflops for visit, gflops in visited.items() if visit.threads == threads)
    return best >= CONFIRMED_SHARE * curve[fastest_products(curve)[0]]


def _time_visits(runner: ProbeRunner, curves: dict[int | None, Curve], counts: Sequence[int | None]) -> _Visited:
    """Those that the runtime can do, with these counts of threads."""
    rates: dict[_Visit, list[float]] = defaultdict(list)
    visits = [visit for threads in counts for visit in _visits(curves, threads)]
    for _ in range(VISITS):
        for visit in visits:
            stream_count = (visit.threads or 1) if visit.on_each_core else 1
            refusal = (Unsupported,) if visit.on_each_core else ()  # not every runtime has streams
            with contextlib.suppress(*refusal), runner.ready_streams(visit.case, visit.threads, stream_count) as calls:
                rates[visit] += window_rates_together(calls, VISIT_S * runner.time_share)
        visited = {visit: high(seen) * visit.case.flops / 1e9 for visit, seen in rates.items()}
        is_confirmed = all(_confirms(visited, curves[threads], threads) for threads in counts)
        if runner.is_late or (runner.is_brief and is_confirmed):
            break
    return visited


def _peak(curve: Curve, visited: _Visited, threads: int | None) -> Ceiling:
    """The careful figures take the place of the quick ones, so that the curve's best product is the ceiling's."""
    careful = {visit: gflops for visit, gflops in visited.items() if visit.threads == threads}
    quick = {_Visit(case, threads): gflops for case, gflops in curve.items()}
    points = [CurvePoint(visit.name, visit.case.flops, gflops) for visit, gflops in (quick | careful).items()]
    return Ceiling(CeilingKind.COMPUTE, max(careful.values()), "GFLOP/s", threads=threads, curve=points)


def _careful_peaks(runner: ProbeRunner, family: Sequence[Case]) -> dict[int | None, Ceiling]:
    curves = {threads: measure_curve(runner, family, threads) for threads in runner.thread_counts}
    visited = _time_visits(runner, curves, runner.thread_counts)
    peaks = {threads: _peak(curve, visited, threads) for threads, curve in curves.items()}
    most = runner.thread_counts[-1]
    if most in (None, 1):
        return peaks
    for _ in range(RETRIES):
        if peaks[most].value >= LEAST_SCALING * peaks[1].value or runner.is_late:
            break
        curves[most] = measure_curve(runner, family, most)
        again = _peak(curves[most], _time_visits(runner, curves, [most]), most)
        peaks[most] = max(peaks[most], again, key=lambda peak: peak.value)
    return peaks


def _rough_peaks(runner: ProbeRunner, family: Sequence[Case]) -> dict[int | None, Ceiling]:
    few = [case for case in family if case.sizes[0] in ROUGH_SIDES]
    peaks = {}
    for threads in runner.thread_counts:
        curve = measure_curve(runner, few, threads)
        best = fastest_products(curve)[0]
        peaks[threads] = _peak(curve, {_Visit(best, threads): curve[best]}, threads)
    return peaks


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
        for peak in peaks.values():
            yield replace(peak, precision=executed, variant=_variant(numbers, asked, reported))
