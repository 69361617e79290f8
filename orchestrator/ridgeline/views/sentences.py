"""Puts into words findings, whose templates belong to their facts, and the parts of a call."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ridgeline.core.records import Result
from ridgeline.explain.breakdown import Breakdown
from ridgeline.explain.explain import is_imported
from ridgeline.explain.findings import Certainty, Finding, Kind, Step
from ridgeline.explain.rules.machine import CONTENTION
from ridgeline.explain.rules.precision import WRONG_OUTPUT
from ridgeline.views import labels
from ridgeline.views.choices import template


@dataclass(frozen=True, kw_only=True)
class WordedFinding:
    """A finding as it is shown. The fields are those of `explain --json`."""

    cause: str
    status: Certainty
    summary: str
    evidence: dict[str, object]
    advice: str
    # Which of a sweep's results it concerns.
    about: str | None
    result_ids: list[str]
    kind: Kind
    # Its heading: the cause and its status, or what gains, or what could not be told apart.
    title: str
    # Whether its advice is something to do that the verdict does not say.
    adds_to_the_verdict: bool = False

    @property
    def place(self) -> str:
        """`about`, for a page that gives the ids beside it."""
        return (self.about or "").removesuffix(by_ids(self.result_ids)).removesuffix(", ")


def _summary(finding: Finding) -> str:
    confirmed = finding.certainty == Certainty.CONFIRMED
    worded = [template(fact.wording).render(fact.figures, confirmed=confirmed) for fact in finding.facts]
    return " ".join(filter(None, worded))


def _evidence(finding: Finding) -> dict[str, object]:
    """Where two facts publish one name, the later is kept."""
    evidence: dict[str, object] = {}
    if pair := finding.pair:
        evidence = {"ratio": pair.gain.value, "ratio_low": pair.gain.low, "ratio_high": pair.gain.high}
        evidence[pair.setting] = pair.values
    if finding.phase:
        evidence["phase"] = finding.phase.name
    for fact in finding.facts:
        evidence |= {name: fact.figures[name] for name in fact.evidence}
    return evidence


def _title(finding: Finding) -> str:
    pair = finding.pair
    if finding.kind == Kind.CAUSE or not pair:
        phase = f" in {finding.phase.name}" if finding.phase else ""
        return f"{finding.cause}{phase} ({finding.certainty.replace('_', ' ')})"
    base, changed = (labels.setting_label(value, pair.setting) for value in pair.values)
    if finding.kind == Kind.OPEN:
        return f"Not settled: {changed} against {base}"
    return f"A gain, perhaps from {changed}" if pair.other_differences else f"A gain from {changed}"


def _adds_to_the_verdict(finding: Finding) -> bool:
    advice = finding.advice
    if advice.is_dead_end or finding.certainty == Certainty.RULED_OUT or finding.cause == CONTENTION:
        return False
    if advice.proposal:
        return advice.proposal.step != Step.USE
    return finding.kind == Kind.CAUSE and not finding.pair and finding.impact.is_fault


def word(finding: Finding, about: str | None = None) -> WordedFinding:
    advice = finding.advice
    return WordedFinding(
        cause=str(finding.cause),
        status=finding.certainty,
        summary=_summary(finding),
        evidence=_evidence(finding),
        advice=template(advice.wording).render(advice.figures, proposal=advice.proposal),
        about=about,
        result_ids=list(finding.result_ids),
        kind=finding.kind,
        title=_title(finding),
        adds_to_the_verdict=_adds_to_the_verdict(finding),
    )


def by_ids(result_ids: Sequence[str]) -> str:
    """What a finding about two logs is said to be about, since logs may differ in anything."""
    return " against ".join(result_id[:10] for result_id in result_ids)


def word_sweep(findings: Sequence[Finding], sweep: Sequence[Result]) -> list[WordedFinding]:
    """Findings that `explain_sweep` gave for `sweep`. Each names its results, by what tells them from the rest."""
    by_id = {result.result_id: result for result in sweep}
    timed = [result for result in sweep if result.latency_ms or result.calls_per_s]
    axes = labels.varying(timed)
    several_models = len({result.model for result in timed}) > 1
    devices = labels.device_labels(sweep) if len({result.device_id for result in timed}) > 1 else {}

    def about(finding: Finding) -> str | None:
        first = by_id[finding.result_ids[0]]
        model, device = first.model if several_models else None, devices.get(first.device_id)
        if finding.pair and is_imported(first):
            return ", ".join(filter(None, [device, by_ids(finding.result_ids)]))
        if finding.cause == CONTENTION:  # it stands for all that met other work, which the table names
            return device
        compared = None
        if finding.pair and finding.cause != WRONG_OUTPUT:  # which is about the wrong one of the two
            compared = finding.pair.setting
        settings = labels.describe(first, [name for name in axes if name != compared])
        return ", ".join(filter(None, [model, device, settings])) or None

    return [word(finding, about(finding)) for finding in findings]


# The parts of a call, and their floors

# A smaller part of a call rounds to 0%, and is left out.
VISIBLE_SHARE = 0.005
PART_NAMES = {
    "compute": "compute floor",
    "memory": "memory floor",
    "layer_traffic": "traffic between layers",
    "launches": "launches",
    "copies": "copies",
    "conversions": "conversions",
    "fallback": "CPU fallback",
    "slow_calls": "calls slower than the median",
    "unexplained": "unexplained",
}
HAS_NO_FLOOR = (
    "No floor is given for the call: its work is not counted, or a ceiling is missing or was taken under load."
)
BEATS_ITS_FLOOR = (
    "A floor can be beaten: Winograd's method skips arithmetic, fused layers and caches skip traffic, "
    "and a probe may have run slowly."
)


def visible_parts(breakdown: Breakdown) -> dict[str, float]:
    """The milliseconds of those that are worth showing, by their names."""
    parts_ms = asdict(breakdown)
    least_ms = VISIBLE_SHARE * sum(parts_ms.values())
    return {PART_NAMES[part]: time_ms for part, time_ms in parts_ms.items() if time_ms > least_ms}
