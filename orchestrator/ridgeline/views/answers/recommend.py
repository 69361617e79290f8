"""The best device and settings under limits, with what a deployment needs to know of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ridgeline.core.errors import RidgelineError
from ridgeline.core.limits import Limits
from ridgeline.core.metrics import COST, Metric
from ridgeline.core.records import Result
from ridgeline.core.text import printable
from ridgeline.decide.capacity import LEAST_LOAD, Fleet, HighestRate, bracket, modelled_rate, next_rate
from ridgeline.decide.choice import Assessment
from ridgeline.decide.comparable import worth_a_verdict
from ridgeline.decide.deciding import with_fresh
from ridgeline.decide.ladder import concluded
from ridgeline.decide.verdict import Verdict
from ridgeline.deploy.runtimes import snippet
from ridgeline.measure.experiments import Experiments
from ridgeline.stats.compare import Rank
from ridgeline.views.choices import WordedAssessment, word_assessment
from ridgeline.views.judged import check_takes_a_rate, judge_group, limits_for
from ridgeline.views.verdicts import WordedVerdict, word_verdicts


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
    # Under a tail limit, the most samples a second that meet it: modelled, unless it was asked for.
    highest_rate: HighestRate | None = None
    # The folder into which the best was saved.
    saved: Path | None = None
    # By cost, with a rate: how many of each machine are needed. `limits` then has one machine's share of the rate.
    fleets: list[Fleet] = field(default_factory=list)
    # By cost: a sentence for each device whose cost is not known.
    left_out: list[str] = field(default_factory=list)
    # Where a sweep has several models or sizes, this one is for the fastest, and these are for the rest.
    others: list["Recommendation"] = field(default_factory=list)


# A group's verdict, and the highest rate that it bears.
Found = tuple[Verdict, HighestRate | None]


def _worded(assessment: Assessment | None) -> WordedAssessment | None:
    return word_assessment(assessment) if assessment else None


def _recommendation(found: Found, worded: WordedVerdict) -> Recommendation:
    verdict, rate = found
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
        highest_rate=rate,
        fleets=list(verdict.all_fleets),
        left_out=list(verdict.left_out),
    )


def _confirmed(experiments: Experiments, verdict: Verdict, fresh: Assessment | None = None) -> Verdict:
    """The verdict, after its choice was measured again. `fresh` is that measurement, if it has been made."""
    if not verdict.choice:
        return verdict
    fresh = fresh or experiments.replays.measure_afresh(verdict.choice.result, verdict.limits)
    return with_fresh(verdict, fresh, experiments.details_of(fresh.result).trials)


def _under_limits(
    experiments: Experiments, alike: Sequence[Result], limits: Limits, by: Metric | None, confirm: bool
) -> Found:
    verdict = judge_group(experiments, alike, limits, by)
    if confirm:
        verdict = _confirmed(experiments, verdict)
    if verdict.choice and verdict.holds and limits.has_tail_limit and by != COST:
        choice = verdict.choice.result
        return verdict, modelled_rate(choice, experiments.details_of(choice).trials, limits)
    return verdict, None


def _at_highest_rate(experiments: Experiments, alike: Sequence[Result], limits: Limits) -> Found:
    """Puts real loads on the result that should bear most. The verdict is for the highest that it passed."""
    unloaded = [each.result for each in experiments.verdict(alike, limits).assessments if not each.passed_over]
    expectations = [modelled_rate(result, experiments.details_of(result).trials, limits) for result in unloaded]
    expected = max(filter(None, expectations), key=lambda found: found.rate, default=None)
    if expected is None:  # nothing meets the limits under any load, so the nearest miss is shown under a light one
        lightest = LEAST_LOAD * max(result.samples_per_s or 0 for result in alike)
        return experiments.verdict(alike, limits.at_rate(float(f"{lightest:.1g}") or None)), None
    tried: dict[float, Assessment] = {}
    while rate := next_rate(expected.rate, tried):
        tried[rate] = experiments.replays.measure_afresh(expected.result, limits.at_rate(rate))
    highest, failed_at = bracket(tried)
    rate = highest or min(tried)
    verdict = experiments.verdict(alike, limits.at_rate(min(rate, expected.rate)))
    verdict = replace(verdict, limits=limits.at_rate(rate))
    was_measured = verdict.choice is not None and verdict.choice.result == expected.result
    verdict = _confirmed(experiments, verdict, tried[rate] if was_measured else None)
    return verdict, replace(expected, rate=highest, measured=True, failed_at=failed_at) if highest else None


def _promise(verdict: Verdict) -> tuple[bool, float]:
    """The higher comes first: any choice, by its merit or its cheapness, and then the nearest miss."""
    choice, nearest = verdict.choice, verdict.nearest_miss
    if not choice:
        return False, 1 / nearest.distance if nearest else 0.0
    if not verdict.is_by_cost:
        return True, choice.merit
    cheapest = verdict.all_fleets[0] if verdict.all_fleets else choice.result
    return True, -(cheapest.cost_per_million or math.inf)


def _check_can_find_rate(results: Sequence[Result], limits: Limits, by: Metric | None) -> None:
    if by == COST:
        raise RidgelineError("--by cost needs the rate as a number, to count machines for it.")
    check_takes_a_rate(results)
    if not limits.max_latency_ms:
        raise RidgelineError("--rate max needs a limit to meet. Add --max-latency-ms, and --percentile for a tail.")
    if all(result.paced for result in results):
        raise RidgelineError("--rate max starts from each setting's capacity. Sweep without --rate or --idle-ms.")


def recommend(
    experiments: Experiments, sweep: str | None, limits: Limits, by: Metric | None, confirm: bool, find_rate: bool
) -> Recommendation:
    """With `find_rate`, it is for the highest rate that meets the limits."""
    results = concluded(experiments.lab.results(sweep))
    if not results:
        raise RidgelineError("No trial of this sweep has finished.")
    limits = limits_for(experiments, results, limits)
    groups = worth_a_verdict(results)
    if find_rate:
        _check_can_find_rate(results, limits, by)
        found = [_at_highest_rate(experiments, alike, limits) for alike in groups]
        found.sort(key=lambda each: each[1].rate if each[1] else 0, reverse=True)
    else:
        found = [_under_limits(experiments, alike, limits, by, confirm) for alike in groups]
        found.sort(key=lambda each: _promise(each[0]), reverse=True)
    first, *others = map(_recommendation, found, word_verdicts([verdict for verdict, _ in found]))
    return replace(first, others=others)
