"""The best device and settings under limits, with what a deployment needs to know of it."""

from dataclasses import dataclass, field, replace

from ridgeline.analysis.choice import Assessment, Limits
from ridgeline.analysis.compare import Rank
from ridgeline.analysis.like_for_like import worth_a_verdict
from ridgeline.analysis.verdict import Verdict
from ridgeline.errors import RidgelineError
from ridgeline.experiments import Experiments
from ridgeline.present.choices import WordedAssessment, word_assessment
from ridgeline.present.snippets import snippet
from ridgeline.present.verdicts import WordedVerdict, word_verdicts
from ridgeline.text import printable


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    """For one model at one input size."""

    verdict: WordedVerdict
    limits: Limits
    # There is a choice, and if it was measured afresh, it still fits.
    fits: bool
    best: WordedAssessment | None
    runner_up: WordedAssessment | None
    # Given only when nothing fits.
    nearest_miss: WordedAssessment | None
    # The best, measured afresh.
    confirmed: WordedAssessment | None
    # The results that no other beats on both latency and throughput, whatever the limits.
    pareto: list[WordedAssessment]
    # The runner-up is shown to be as fast as the best.
    tied: bool
    # Python that loads `model` as the best result did.
    code: str | None
    # Where a sweep has several models or sizes, this one is for the fastest, and these are for the rest.
    others: list["Recommendation"] = field(default_factory=list)


def _worded(assessment: Assessment | None) -> WordedAssessment | None:
    return word_assessment(assessment) if assessment else None


def _recommendation(verdict: Verdict, worded: WordedVerdict) -> Recommendation:
    choice = verdict.choice
    return Recommendation(
        verdict=worded,
        limits=verdict.limits,
        fits=verdict.holds,
        best=_worded(choice),
        runner_up=_worded(verdict.fitting[1]) if verdict.rivals else None,
        nearest_miss=_worded(verdict.nearest_miss),
        confirmed=_worded(verdict.fresh),
        pareto=[word_assessment(assessment) for assessment in verdict.pareto],
        tied=bool(verdict.rivals) and verdict.rivals[0].rank == Rank.TIE,
        code="\n".join(map(printable, snippet(choice.result))) if choice else None,
    )


def _promise(verdict: Verdict) -> tuple[bool, float]:
    """The higher comes first: any choice, by its merit, and then the nearest miss."""
    if verdict.choice:
        return True, verdict.choice.merit
    return False, 1 / verdict.nearest_miss.distance if verdict.nearest_miss else 0.0


def recommend(experiments: Experiments, sweep: str | None, limits: Limits, confirm: bool) -> Recommendation:
    """With no limits, a search is judged by its own."""
    results = experiments.lab.results(sweep)
    if not results:
        raise RidgelineError("No trial of this sweep has finished.")
    if limits == Limits():
        limits = experiments.own_limits(results)
    verdicts = [experiments.verdict(alike, limits) for alike in worth_a_verdict(results)]
    verdicts.sort(key=_promise, reverse=True)
    if confirm:
        verdicts = [experiments.measure_afresh(verdict) for verdict in verdicts]
    first, *others = map(_recommendation, verdicts, word_verdicts(verdicts))
    return replace(first, others=others)
