"""Matrix products and convolutions, from too small to fill the device to large enough."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ridgeline_agents.errors import Unsupported
from ridgeline_agents.jobs import Ceiling, ProbeJob
from ridgeline_agents.probes.cases import Case
from ridgeline_agents.probes.rig import STARE_S, Rig
from ridgeline_agents.protocol import Route

# A case whose call would take longer than this adds time and no knowledge.
LONGEST_CALL_S = 0.15


def cases(job: ProbeJob, route: Route) -> list[Case]:
    precision, cores = job.settings.precision, job.settings.threads or 0
    largest = 8192 if job.device_kind in ("dgpu", "gpu") else 4096 if job.device_kind == "igpu" or cores > 16 else 1024
    forms = [("matmul", (side,) * 3) for side in (64, 128, 256, 512, 1024, 2048, 4096, 8192) if side <= largest]
    forms += [("matmul", (rows, 1024, 1024)) for rows in (1, 8, 64)]
    forms += [("conv", (batch, 128, 28)) for batch in (1, 16, 256) if batch == 1 or batch * 32 <= largest > 1024]
    numbers = ["fp16" if precision == "fp16" and route.recipes["fp16"] else "fp32"]
    if precision == "int8":
        numbers = ["s8s8"] if route.recipes["int8"] == "int8-symmetric" else ["u8s8", "s8s8"]
    integer = precision == "int8" and route.runtime == "onnxruntime"
    return [Case(form, sizes, kind, integer) for kind in numbers for form, sizes in forms]


def curve(rig: Rig, family: Sequence[Case], threads: int | None) -> dict[Case, float]:
    """GFLOP/s of each case that the device finishes in good time."""
    found: dict[Case, float] = {}
    for case in sorted(family, key=lambda case: case.flops):
        if not found or case.flops / max(found.values()) / 1e9 < LONGEST_CALL_S:
            try:
                found[case] = rig.rate(case, threads) * case.flops / 1e9
            except Unsupported:
                if case.form == "matmul":
                    raise
    return found


def best_product(found: dict[Case, float]) -> Case:
    """Never a convolution, whose nominal work Winograd's method partly skips."""
    return max((case for case in found if case.form == "matmul"), key=lambda case: found[case])


def measure(rig: Rig, all_cases: Sequence[Case]) -> Iterator[Ceiling]:
    asked = rig.job.settings.precision
    for numbers in dict.fromkeys(case.numbers for case in all_cases):
        family = [case for case in all_cases if case.numbers == numbers]
        executed = rig.executed_precision(next(case for case in family if case.sizes == (256,) * 3)) or asked
        notes = [numbers] * (asked == "int8") + [f"asked as {asked}"] * (executed != asked)
        # Only one form of int8 is anyone's ceiling, and an emulated precision is no one's.
        minor = executed != asked or (numbers == "s8s8" and all_cases[0].numbers != numbers)
        for threads in rig.thread_counts:
            found = curve(rig, [case for case in family if not minor or case.sizes[0] in (256, 512)], threads)
            best = best_product(found)
            value = found[best] if minor else rig.rate(best, threads, STARE_S) * best.flops / 1e9
            points = [{"case": case.name, "size": case.flops, "value": rate} for case, rate in found.items()]
            yield Ceiling("compute", value, "GFLOP/s", executed, ", ".join(notes) or None, threads, curve=points)
