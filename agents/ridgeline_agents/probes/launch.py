"""The cost of a call that does next to nothing, and of each further tiny operator in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ridgeline_agents.errors import WrongOutput
from ridgeline_agents.probes.cases import Case
from ridgeline_agents.probes.runner import ProbeRunner
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CeilingKind
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint
from ridgeline_agents.protocol.tasks import ProbeJob

EACH_S = 0.1


def cases(job: ProbeJob, binding: RuntimeBinding) -> list[Case]:
    return [Case(form, (length,)) for form in ("chain", "rotations") for length in (1, 16, 128)]


def _call_us(runner: ProbeRunner, all_cases: Sequence[Case], form: str) -> dict[int, float]:
    """By the number of operators."""
    chains = [case for case in all_cases if case.form == form]
    return {case.sizes[0]: 1e6 / runner.rate(case, runner.thread_counts[0], EACH_S) for case in chains}


def measure(runner: ProbeRunner, all_cases: Sequence[Case]) -> Iterator[Ceiling]:
    try:
        call_us = _call_us(runner, all_cases, "chain")
    except WrongOutput:  # any tiny operator will do
        call_us = _call_us(runner, all_cases, "rotations")
    points = [CurvePoint("chain", length, spent) for length, spent in call_us.items()]
    longest = max(call_us)
    yield Ceiling(CeilingKind.LAUNCH, call_us[1], "µs", variant="call", curve=points)
    yield Ceiling(
        CeilingKind.LAUNCH, max(0.0, (call_us[longest] - call_us[1]) / (longest - 1)), "µs", variant="operator"
    )
