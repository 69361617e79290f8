"""A finding: a cause, its evidence, how sure it is, and what to do."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

# Added to a finding's share of the time when something is wrong, which puts it before what only describes a limit.
FAULT = 1.0


@dataclass(frozen=True)
class Experiment:
    """Measure the result beside a copy with one setting changed. `helps` is what the cause predicts of the change."""

    setting: str
    value: Any
    helps: bool = True


@dataclass(frozen=True)
class Finding:
    """`status` is `suspected` until a paired experiment makes it `confirmed` or `ruled_out`."""

    cause: str
    summary: str
    advice: str
    evidence: dict[str, Any]
    weight: float
    experiment: Experiment | None = None
    status: str = "suspected"
    result_ids: list[str] = field(default_factory=list)
    about: str | None = None


def ordered(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (finding.status == "ruled_out", -finding.weight))
