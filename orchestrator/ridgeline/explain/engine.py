"""Declares rules, finds them and runs them.

A rule is a function under `@about_result` or `@about_pair` that returns a finding, or None. It is found in any module
of `explain/rules/`, or of a workload's own `rules`, and is listed nowhere. It runs for every workload and scenario that
meets the `needs` that it gives itself.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

from ridgeline.core.point_key import MEASURED
from ridgeline.core.records import Result
from ridgeline.core.workload import Workload
from ridgeline.explain import rules as general_rules
from ridgeline.explain.findings import Advice, Cause, Fact, Finding, Severity, ordered
from ridgeline.explain.pair import Pair, Series, speed_score
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import ResultDetails
from ridgeline.stats.gap import metric_for, traits
from ridgeline_agents.protocol.enums import Precision

# A finding accounts for a call's time from this share of it.
ACCOUNTS_FOR_TIME = 0.315

SAME_WORK_FIRST = Advice("The two do different work, so this is no reason to change a setting. Sweep it on one model.")
NOT_NAMED = Fact("One log does not name its {{ names | join(' or ') }}.")
BESIDE_OTHER_WORK = Fact("The interval allows for other work, which ran meanwhile.")
ALSO_DIFFERS = Fact(
    "The two also differ in {{ also_differs | differences }}, so the ratio is that of all their differences "
    "together, and no one of them is shown to be the cause.",
    evidence=["also_differs"],
)

Subject = TypeVar("Subject", ResultDetails, Pair)


@dataclass(frozen=True, kw_only=True)
class WorkloadTerms:
    """How a workload differs from plain calls, where the general rules must know. Its `rules` has one, as `TERMS`."""

    # Its own rules then set each phase against its limits.
    has_phases: bool = False
    # A call multiplies by each weight once for a sample, so its arithmetic shows how many weights it has.
    uses_each_weight_once: bool = False
    # The settings that it cannot change, each with what to say in place of a remedy that would.
    fixed: Mapping[str, Advice] = field(default_factory=dict)
    # Says what a lower precision gains, where the compute ceiling is not what to set that against.
    precision_gain: Callable[[Pair], Fact] | None = None
    # The precisions of a file from which a result's runtime can have narrower ones derived.
    wide_precisions: Callable[[Result], Collection[Precision]] = lambda result: (Precision.FP32,)


def terms_of(result: Result) -> WorkloadTerms:
    terms: WorkloadTerms = result.kind.part("rules").TERMS
    return terms


# What a rule may need. It can also give any function of its own.


def unloaded_call(details: ResultDetails) -> bool:
    """A call was timed with no offered load. A load sets the throughput, so a limit on that says nothing."""
    return bool(details.call_ms) and not details.result.scenario.latency_includes_waiting


def single_phase(details: ResultDetails) -> bool:
    """A call is the whole of the work, so its first call, its tensors and its layers are those of the whole."""
    return not terms_of(details.result).has_phases


def settled_throughput(pair: Pair) -> bool:
    """Both rates show what the device can do, and noise does not hide how they compare."""
    return not pair.is_paced and not pair.is_open


# Rules


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule(Generic[Subject]):
    """It decorates the function that becomes its `find`."""

    find: Callable[[Subject], Finding | None] = lambda subject: None
    needs: Sequence[Callable[[Subject], bool]] = ()
    # It is not run if another finding puts this in doubt.
    rests_on: Evidence = Evidence.TIMES
    # It is run last, and only if no other finding accounts for the time.
    is_remainder: bool = False

    def __call__(self, find: Callable[[Subject], Finding | None]) -> Self:
        return replace(self, find=find)

    def run(self, subject: Subject) -> Finding | None:
        return self.find(subject) if all(need(subject) for need in self.needs) else None


def _speed(result: Result) -> float:
    return result.samples_per_s or speed_score(result)


@dataclass(frozen=True, eq=False)
class PairRule(Rule[Pair]):
    # None stands for every setting.
    setting: str | None = None
    # Orders results along the setting. Of two, the one with the higher value is a pair's `changed`.
    order_by: Callable[[Result], float] = _speed
    # The pairs of a sweep that show the setting's effect best.
    pick: Callable[[Series], list[Pair]] = Series.ends
    rests_on: Evidence = field(default=Evidence.RATIOS, kw_only=True)


about_result, about_pair = Rule[ResultDetails], PairRule


@functools.cache
def rules_for(kind: Workload) -> list[Rule[Any]]:
    modules = []
    for package in (kind.part("rules"), general_rules):
        inside = pkgutil.iter_modules(getattr(package, "__path__", []), f"{package.__name__}.")
        modules += [package, *(importlib.import_module(module.name) for module in inside)]
    declared = [value for module in modules for value in vars(module).values()]
    # One module may import another's rule.
    return list(dict.fromkeys(rule for rule in declared if isinstance(rule, Rule)))


def _pair_rules(setting: str, result: Result) -> list[PairRule]:
    return [rule for rule in rules_for(result.kind) if isinstance(rule, PairRule) and rule.setting in (setting, None)]


def rule_along(setting: str, result: Result) -> PairRule:
    """The rule that orders and picks results along a setting: of its own, one that gives an order comes first."""
    return max(_pair_rules(setting, result), key=lambda rule: (rule.setting == setting, rule.order_by is not _speed))


def _run(rules: Sequence[Rule[Subject]], subject: Subject) -> list[Finding]:
    findings: list[Finding] = []
    for evidence in Evidence:
        if any(finding.leaves < evidence for finding in findings):
            return findings
        due = [rule for rule in rules if rule.rests_on == evidence and not rule.is_remainder]
        findings += filter(None, (rule.run(subject) for rule in due))
    if not any(each.cause.takes_time and each.impact.rank >= (Severity.NOTE, ACCOUNTS_FOR_TIME) for each in findings):
        findings += filter(None, (rule.run(subject) for rule in rules if rule.is_remainder))
    return findings


# One result


def diagnose(details: ResultDetails) -> list[Finding]:
    """Why one result takes the time that it does, the most important reason first."""
    rules = [rule for rule in rules_for(details.result.kind) if not isinstance(rule, PairRule)]
    findings = _run(rules, details)
    if details.result.scenario.latency_includes_waiting:  # which can hide what a change gains, so nothing is tested
        findings = [replace(finding, experiment=None) for finding in findings]
    return ordered(replace(finding, result_ids=(details.result.result_id,)) for finding in findings)


def _first_finding(details: ResultDetails, is_wanted: Callable[[Cause], bool]) -> Finding | None:
    of_timed_calls = [finding for finding in diagnose(details) if not finding.phase or finding.phase.is_timed]
    return next((finding for finding in of_timed_calls if is_wanted(finding.cause)), None)


def found_among(causes: Collection[Cause], details: ResultDetails) -> Finding | None:
    """The most important finding about a result's timed calls that names one of these causes."""
    return _first_finding(details, lambda cause: cause in causes)


def eased_by(setting: str, details: ResultDetails) -> Finding | None:
    """Likewise, of the causes that a change of this setting can ease."""
    return _first_finding(details, lambda cause: setting in cause.eased_by)


def holding_back(setting: str, details: ResultDetails) -> Finding | None:
    """Likewise, of the causes that can keep a change of this setting from gaining."""
    return _first_finding(details, lambda cause: setting in cause.holds_back)


# Two results


def _with_caveats(finding: Finding, pair: Pair) -> Finding:
    if not finding.pair:
        return finding
    if pair.evidence == Evidence.RATIOS:
        finding = finding.adding(BESIDE_OTHER_WORK.of())
    ours, theirs = traits(pair.base.result), traits(pair.changed.result)
    unnamed = [name for name in ("model", "device") if (ours[name] is None) != (theirs[name] is None)]
    if unnamed and pair.base.result.source != MEASURED:
        finding = finding.adding(NOT_NAMED.of(names=unnamed))
    if pair.other_differences:
        finding = finding.adding(ALSO_DIFFERS.of(also_differs=pair.other_differences))
    if finding.advice.proposal and not pair.does_same_work:
        finding = replace(finding, remedies=[SAME_WORK_FIRST])
    return finding


def findings_about(pair: Pair) -> list[Finding]:
    """If the two differ in anything else than the pair's setting, each finding lists that and claims no proof."""
    if not metric_for(pair.base.result, pair.changed.result):
        return []
    rules = _pair_rules(pair.setting, pair.base.result)
    return [_with_caveats(finding, pair) for finding in _run(rules, pair)]


def contrast(first: ResultDetails, second: ResultDetails, setting: str) -> list[Finding]:
    """The findings about two results that differ in `setting`, given in either order."""
    order_by = rule_along(setting, first.result).order_by
    base, changed = sorted((first, second), key=lambda side: order_by(side.result))
    return findings_about(Pair(base, changed, setting))
