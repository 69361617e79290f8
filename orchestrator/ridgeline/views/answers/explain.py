"""Why the numbers are what they are: for a sweep, for one result, or for the gap between two."""

from collections.abc import Sequence
from dataclasses import dataclass

from ridgeline.core.errors import RidgelineError
from ridgeline.core.records import Result
from ridgeline.decide.comparable import like_for_like, worth_a_verdict
from ridgeline.decide.ladder import concluded, tried_by_ladders
from ridgeline.decide.verdict import Verdict
from ridgeline.explain.advice import advised
from ridgeline.explain.breakdown import Breakdown, break_down, factors, that_explain
from ridgeline.explain.confirmation import against_the_sweep
from ridgeline.explain.engine import diagnose
from ridgeline.explain.explain import explain_pair, explain_sweep, slower_first
from ridgeline.explain.findings import Finding, ordered
from ridgeline.measure.experiments import Experiments
from ridgeline.stats.details import ResultDetails
from ridgeline.stats.gap import LayerChange, differences, gain, layer_changes, metric_for
from ridgeline.stats.statistics import Estimate
from ridgeline.views.sentences import WordedFinding, word, word_sweep
from ridgeline.views.verdicts import WordedVerdict, word_verdicts

LAYERS_SHOWN = 6
RESULT_PREFIX = "res_"


@dataclass(frozen=True, kw_only=True)
class SlowLayer:
    name: str
    kernel: str
    time_ms: float
    # The least that the device's ceilings allow. None if one that it needs is missing.
    floor_ms: float | None
    # The model's own name for it, where that is known.
    label: str
    beats_floor: bool


@dataclass(frozen=True, kw_only=True)
class CallTimes:
    """Where the time of one result's call goes."""

    result: Result
    # None if its latency includes waiting, and a call alone was not timed.
    call_ms: float | None
    breakdown_ms: Breakdown
    # The slowest first.
    layers: list[SlowLayer]
    # None if unknown. If the call beats it, the breakdown cuts it short.
    floor_ms: float | None


@dataclass(frozen=True, kw_only=True)
class Gap:
    """Two results side by side."""

    first: Result
    second: Result
    # How many times as fast the first is.
    ratio: Estimate
    differences: dict[str, tuple[object, object]]
    # Every estimate, None where unknown. With `rest`, they multiply to the ratio.
    factors: dict[str, float | None]
    # Those that help to account for the ratio, with their own `rest`. Empty if none does.
    explaining_factors: dict[str, float]
    # Those that take longer in the slower of the two.
    layers: list[LayerChange]


@dataclass(frozen=True, kw_only=True)
class Explanation:
    # One for each model and input size.
    verdicts: list[WordedVerdict]
    # The most important first.
    findings: list[WordedFinding]
    # Given for one result.
    call: CallTimes | None = None
    # Given for two.
    gap: Gap | None = None


def _call_times(details: ResultDetails) -> CallTimes:
    slowest = sorted(details.costs, key=lambda cost: cost.time_ms, reverse=True)[:LAYERS_SHOWN]
    layers = [
        SlowLayer(
            name=cost.layer.name,
            kernel=cost.kernel,
            time_ms=cost.time_ms,
            floor_ms=cost.floor_ms or None,
            label=cost.layer.label,
            beats_floor=cost.beats_floor,
        )
        for cost in slowest
    ]
    return CallTimes(
        result=details.result,
        call_ms=details.call_ms or None,
        breakdown_ms=break_down(details),
        layers=layers,
        floor_ms=details.floor_ms or None,
    )


def _gap(first: ResultDetails, second: ResultDetails) -> Gap:
    ratio, split = gain(first, second), factors(first, second)
    is_real = not ratio.covers(1) and all(side.share_stands for side in (first, second))
    changes = layer_changes(*slower_first(first, second))[:LAYERS_SHOWN]
    return Gap(
        first=first.result,
        second=second.result,
        ratio=ratio,
        differences=differences(first.result, second.result),
        factors=split,
        explaining_factors=that_explain(split, ratio.value) if is_real else {},
        layers=[change for change in changes if change.time_ms > change.base_ms],
    )


class Explainer:
    """Explains some results: those of a sweep, or of the sweeps of the results in question."""

    def __init__(self, experiments: Experiments, results: Sequence[Result], main: Sequence[Verdict] = ()) -> None:
        """`main` has verdicts that were reached already, on groups of `worth_a_verdict`. Advice follows those."""
        self._experiments = experiments
        self._results = results
        limits = experiments.own_limits(results)
        reached = {verdict.results[0].result_id: verdict for verdict in main}
        self._verdicts = [
            reached.get(alike[0].result_id) or experiments.verdict(alike, limits) for alike in like_for_like(results)
        ]
        self._main_results = [alike[0] for alike in worth_a_verdict(results)]

    def verdicts_on(self, *results: Result) -> list[WordedVerdict]:
        worded = word_verdicts(self._verdicts)
        return [words for verdict, words in zip(self._verdicts, worded, strict=True) if _covers_any(verdict, results)]

    def checked(self, findings: Sequence[Finding], confirm: bool, target: ResultDetails | None = None) -> list[Finding]:
        """Tested as far as was asked, and each with its advice. `target` is a faster result, if any."""
        experiments = self._experiments
        findings = ordered(against_the_sweep(finding, self._results, experiments.details_of) for finding in findings)
        if confirm:
            findings = experiments.confirm(findings, target)
        models = dict.fromkeys(result.model for result in self._results if result.workload and result.model)
        elsewhere = [result for model in models for result in experiments.lab.model_results(model)]
        sweep_ids = dict.fromkeys(result.sweep_id for result in self._results if result.workload)
        tried = [result for key in sweep_ids for result in tried_by_ladders(experiments.lab.results(key))]
        return advised(findings, self._verdicts, experiments.details_of, elsewhere, tried)

    def findings_of_all(self, confirm: bool = False) -> list[Finding]:
        main = [verdict for verdict in self._verdicts if _covers_any(verdict, self._main_results)]
        preferred = [result for verdict in main for result in verdict.preferred]
        preferred += [assessment.result for verdict in main for assessment in verdict.assessments]
        return self.checked(explain_sweep(self._results, self._experiments.details_of, preferred), confirm)

    def of_all(self, confirm: bool = False) -> Explanation:
        findings = word_sweep(self.findings_of_all(confirm), self._results)
        return Explanation(verdicts=self.verdicts_on(*self._main_results), findings=findings)


def _covers_any(verdict: Verdict, results: Sequence[Result]) -> bool:
    ids = {result.result_id for result in results}
    return any(result.result_id in ids for result in verdict.results)


def _timed(experiments: Experiments, result_id: str) -> ResultDetails:
    details = experiments.details_of(experiments.lab.result(result_id))
    result = details.result
    if not details.call_ms and not result.latency_ms:
        raise RidgelineError(f"{result_id} has no times to explain. It is {result.status}: {result.reason}")
    return details


def _of_results(
    experiments: Experiments, first: ResultDetails, second: ResultDetails | None, confirm: bool
) -> Explanation:
    """Of one result, or of its gap to a second."""
    if second and not metric_for(first.result, second.result):
        raise RidgelineError("They cannot be compared: that takes a rate from each, or latencies at one batch.")
    subjects = [first.result, second.result] if second else [first.result]
    sweep_ids = dict.fromkeys(subject.sweep_id for subject in subjects)
    explainer = Explainer(experiments, [result for key in sweep_ids for result in experiments.lab.results(key)])
    verdicts = explainer.verdicts_on(*subjects)
    if not second:
        findings = explainer.checked(diagnose(first), confirm)
        return Explanation(verdicts=verdicts, findings=list(map(word, findings)), call=_call_times(first))
    _, faster = slower_first(first, second)
    findings = explainer.checked(explain_pair(first, second), confirm, target=faster)
    return Explanation(verdicts=verdicts, findings=list(map(word, findings)), gap=_gap(first, second))


def explain(experiments: Experiments, subject: str | None, vs: str | None, confirm: bool) -> Explanation:
    if subject and subject.startswith(RESULT_PREFIX):
        return _of_results(experiments, _timed(experiments, subject), _timed(experiments, vs) if vs else None, confirm)
    if vs:
        raise RidgelineError("--vs compares two results. Give an id from `ridgeline results` on each side.")
    return Explainer(experiments, concluded(experiments.lab.results(subject))).of_all(confirm)
