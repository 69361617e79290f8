"""Matrix products and convolutions, from too small to fill the device to large enough."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ridgeline_agents.errors import Unsupported, WrongOutput
from ridgeline_agents.probes.cases import Case
from ridgeline_agents.probes.runner import ProbeRunner, high, window_rates
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CeilingKind, DeviceKind
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint
from ridgeline_agents.protocol.tasks import ProbeJob

# A case whose call would take longer than this adds time and no knowledge.
LONGEST_CALL_S = 0.15
# A burst of other work, or threads that start on one core, can halve a rate for a second. So the leading products
# are timed in short visits, each with a fresh session, and thread counts take turns.
LEADERS, VISITS, VISIT_S = 2, 3, 0.1
# All cores that give less than this times one were most likely disturbed throughout, and are measured again.
LEAST_SCALING, ATTEMPTS = 1.5, 3
Curve = dict[Case, float]


def cases(job: ProbeJob, binding: RuntimeBinding) -> list[Case]:
    precision, cores = job.settings.precision, job.settings.threads or 0
    largest = (
        8192
        if job.device_kind in (DeviceKind.DGPU, DeviceKind.GPU)
        else 4096
        if job.device_kind == DeviceKind.IGPU or cores > 16
        else 1024
    )
    forms = [("matmul", (side,) * 3) for side in (64, 128, 256, 512, 1024, 2048, 4096, 8192) if side <= largest]
    forms += [("matmul", (rows, 1024, 1024)) for rows in (1, 8, 64)]
    forms += [("conv", (batch, 128, 28)) for batch in (1, 16, 256) if batch == 1 or batch * 32 <= largest > 1024]
    numbers = ["fp16" if precision == "fp16" and binding.recipes["fp16"] else "fp32"]
    if precision == "int8":
        numbers = ["s8s8"] if binding.recipes["int8"] == "int8-symmetric" else ["u8s8", "s8s8"]
    integer = precision == "int8" and binding.runtime == "onnxruntime"
    return [Case(form, sizes, kind, integer) for kind in numbers for form, sizes in forms]


def curve(runner: ProbeRunner, family: Sequence[Case], threads: int | None) -> Curve:
    """GFLOP/s of each case that the device gets right, and finishes in good time."""
    found: Curve = {}
    for case in sorted(family, key=lambda case: case.flops):
        if not found or case.flops / max(found.values()) / 1e9 < LONGEST_CALL_S:
            try:
                found[case] = runner.rate(case, threads) * case.flops / 1e9
            except WrongOutput:
                continue
            except Unsupported:
                if case.form == "matmul":
                    raise
    if not leaders(found):
        raise WrongOutput(f"Every matrix product in {family[0].numbers} gave wrong numbers. Suspect the driver.")
    return found


def leaders(found: Curve) -> list[Case]:
    """Never a convolution, whose nominal work Winograd's method partly skips."""
    return sorted((case for case in found if case.form == "matmul"), key=lambda case: -found[case])[:LEADERS]


def _peaks(runner: ProbeRunner, curves: dict[int | None, Curve]) -> dict[int | None, float]:
    rates: dict[int | None, dict[Case, list[float]]] = {
        threads: {case: [] for case in leaders(found)} for threads, found in curves.items()
    }
    for _ in range(VISITS):
        for threads, seen in rates.items():
            for case in seen:
                with runner.ready(case, threads) as call:
                    seen[case] += window_rates(call, VISIT_S)
    return {threads: max(high(seen[case]) * case.flops / 1e9 for case in seen) for threads, seen in rates.items()}


def _ceilings(runner: ProbeRunner, family: Sequence[Case]) -> dict[int | None, tuple[float, Curve]]:
    curves = {threads: curve(runner, family, threads) for threads in runner.thread_counts}
    peaks, most = _peaks(runner, curves), runner.thread_counts[-1]
    for _ in range(ATTEMPTS - 1):
        if most in (None, 1) or peaks[most] >= LEAST_SCALING * peaks[1]:
            break
        again = curve(runner, family, most)
        if (peak := _peaks(runner, {most: again})[most]) > peaks[most]:
            peaks[most], curves[most] = peak, again
    return {threads: (peaks[threads], found) for threads, found in curves.items()}


def _glances(runner: ProbeRunner, family: Sequence[Case]) -> dict[int | None, tuple[float, Curve]]:
    few = [case for case in family if case.sizes[0] in (256, 512)]
    curves = {threads: curve(runner, few, threads) for threads in runner.thread_counts}
    return {threads: (found[leaders(found)[0]], found) for threads, found in curves.items()}


def measure(runner: ProbeRunner, all_cases: Sequence[Case]) -> Iterator[Ceiling]:
    asked = runner.job.settings.precision
    for numbers in dict.fromkeys(case.numbers for case in all_cases):
        family = [case for case in all_cases if case.numbers == numbers]
        reported = runner.executed_precision(next(case for case in family if case.sizes == (256,) * 3))
        executed = reported or asked
        notes = [numbers] if asked == "int8" else []
        if reported != asked:
            notes.append(f"asked as {asked}" if reported else "precision not reported")
        # Only one form of int8 is anyone's ceiling, and an emulated precision is no one's.
        minor = executed != asked or (numbers == "s8s8" and all_cases[0].numbers != numbers)
        for threads, (value, found) in (_glances if minor else _ceilings)(runner, family).items():
            points = [CurvePoint(case.name, case.flops, rate) for case, rate in found.items()]
            yield Ceiling(
                CeilingKind.COMPUTE, value, "GFLOP/s", executed, ", ".join(notes) or None, threads, curve=points
            )
