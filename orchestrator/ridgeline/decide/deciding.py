"""Reaches a verdict: ranks the results, and finds each reason to doubt the choice.

Every command and page takes its answer from `decide`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ridgeline.core.limits import LIMITS, About, Limits
from ridgeline.core.metrics import COST, THROUGHPUT, Metric
from ridgeline.core.records import Result, Trial
from ridgeline.decide.capacity import Fleet
from ridgeline.decide.choice import LEAST_GAIN, Assessment, PassedOver, assess, pass_over
from ridgeline.decide.comparable import main_metric, trials_by_result
from ridgeline.decide.remarks import ABOUT_LIMITS, Doubt, Remark
from ridgeline.decide.verdict import LOST, Verdict
from ridgeline.stats.compare import (
    TIE_WITHIN,
    Standing,
    fastest_first,
    may_have_drifted,
)
from ridgeline.stats.contention import is_spoilt, most_slowdown, was_disturbed, was_on_battery
from ridgeline.stats.details import is_impossible
from ridgeline.stats.statistics import student_t
from ridgeline_agents.protocol.enums import FailureCode

# A modelled latency has been seen to be half the real one. A rival that is modelled as further behind has lost anyway.
LEAST_MODELLED_SPEED = 1 / 3
# The rounds that are advised lie between these. Fewer seldom settle anything, and more are seldom worth the wait.
FEWEST_ROUNDS_ADVISED, MOST_ROUNDS_ADVISED = 6, 30
ON_TIME = [limit for limit in LIMITS.values() if limit.about == About.TIME]

Doubts = Iterator[Remark[Doubt]]


def _speaks_for(result: Result, limits: Limits) -> bool:
    """A result at one pace says nothing of how it would bear another load."""
    return not limits.rate or not result.paced or result.offered_rate == limits.rate


def _best_first(assessments: Sequence[Assessment]) -> list[Assessment]:
    """`assessments` are in order of speed. With a rate to keep up with, the lowest modelled latency wins instead."""
    fitting = [assessment for assessment in assessments if assessment.fits]
    if any(assessment.modelled for assessment in fitting):
        fitting.sort(key=lambda assessment: assessment.merit, reverse=True)
    others = [assessment for assessment in assessments if not assessment.fits]
    return fitting + sorted(others, key=lambda assessment: 0 if assessment.passed_over else assessment.distance)


def _rounds_to_settle(rival: Standing, choice: Result) -> int:
    """About how many rounds would show it to be slower, or tied."""
    rounds = min(rival.result.rounds or 0, choice.rounds or 0)
    speed = rival.speed
    if not speed.low or not speed.high or rounds < 2:
        return FEWEST_ROUNDS_ADVISED
    reach = math.log(speed.high / speed.low) / 2
    spread = reach * math.sqrt(rounds) / student_t(rounds)
    gap = abs(math.log(speed.value))
    wanted_reach = max(gap, math.log(TIE_WITHIN) - gap)
    at_least = max(2 * rounds, FEWEST_ROUNDS_ADVISED)
    for advised in range(at_least, MOST_ROUNDS_ADVISED):
        if spread * student_t(advised) / math.sqrt(advised) < wanted_reach:
            return advised
    return max(at_least, MOST_ROUNDS_ADVISED)


def _about_its_lead(verdict: Verdict, choice: Result) -> Doubts:
    rounds = max((_rounds_to_settle(rival, choice) for rival in verdict.unsettled), default=FEWEST_ROUNDS_ADVISED)
    for rival in verdict.rivals:
        has_interval = rival.speed.low is not None
        if has_interval and rival.is_unsettled:
            kind = Doubt.SEPARATE_SWEEPS if may_have_drifted(rival.result, choice) else Doubt.TOO_NOISY
            first, *others = verdict.unsettled
            yield kind.of(rival=first, others=others, by_cost=verdict.by == COST, rounds=rounds)
        elif not has_interval and not (rival.result.workload and choice.workload):
            yield Doubt.FROM_LOGS.of()
        elif not has_interval and (rival.is_unsettled or choice.latency_low_ms is None):
            yield Doubt.ONE_TRIAL.of(rounds=rounds)
    if is_impossible(choice):
        yield Doubt.IMPOSSIBLE_TIME.of()


def _about_its_limits(choice: Assessment) -> list[Remark[Doubt]]:
    return [*choice.doubts, Doubt.MODELLED.of()] if choice.modelled else list(choice.doubts)


def _about_the_lost(verdict: Verdict) -> Doubts:
    if verdict.lost and verdict.assessments:
        first, *others = verdict.lost
        yield Doubt.RIVAL_LOST.of(rival=first, ending=LOST[first.status], others=others)


def _may_fit(verdict: Verdict) -> list[Assessment]:
    """Those that would beat the choice, and miss one limit on time by less than their noise."""
    near = [assessment for assessment in verdict.assessments if assessment.nearly and assessment.misses[0].is_close]
    choice = verdict.choice
    if not choice:
        return near
    if verdict.by == COST:
        most = (COST.of(choice.result) or 0) / TIE_WITHIN
        return [assessment for assessment in near if (COST.of(assessment.result) or 0) < most]
    if choice.modelled or verdict.by != THROUGHPUT:  # latency decides, so one that is over the limit has lost
        return []
    return [assessment for assessment in near if assessment.throughput > TIE_WITHIN * choice.throughput]


def _better_but_unknown(verdict: Verdict, choice: Assessment) -> list[Assessment]:
    """Those that would beat the choice, and miss only limits on figures that are not known."""
    unknown = [assessment for assessment in verdict.assessments if assessment.misses_only_unknowns]
    if choice.modelled:
        return [assessment for assessment in unknown if assessment.modelled and assessment.merit > choice.merit]
    best_first = fastest_first([assessment.result for assessment in (choice, *unknown)], verdict.by)
    ahead = best_first[: best_first.index(choice.result)]
    return [assessment for assessment in unknown if assessment.result in ahead]


def _may_gain_enough(lossy: Assessment) -> bool:
    """Only noise keeps it from being the choice."""
    if not lossy.lead or lossy.passed_over != PassedOver.SMALL_GAIN:
        return False
    return lossy.lead.value >= LEAST_GAIN or (lossy.lead.high or 0) > TIE_WITHIN


def _about_those_left_out(verdict: Verdict) -> Doubts:
    """Each of these did not compete, and might have won."""
    yield from _about_the_lost(verdict)
    for near in _may_fit(verdict):
        is_named_already = near is verdict.nearest_miss
        yield Doubt.BETTER_MAY_FIT.of(rival=None if is_named_already else near.result, limit=near.misses[0].limit)
    choice = verdict.choice
    if not choice:
        return
    if any(map(_may_gain_enough, verdict.passed_over)):
        yield Doubt.LOSSY_MAY_GAIN.of()
    for better in _better_but_unknown(verdict, choice):
        yield Doubt.BETTER_BUT_UNKNOWN.of(rival=better)
    for other in verdict.results:
        is_alike_elsewhere = other.device_id != choice.result.device_id and other.precision == choice.result.precision
        if is_alike_elsewhere and other.failure_code == FailureCode.LACKS_PACKAGES:
            yield Doubt.NOT_TRIED_ELSEWHERE.of(rival=other)


def _hangs_on_other_work(other: Assessment, verdict: Verdict, choice: Assessment | None) -> bool:
    """Whether, on a quiet machine, it might fit and rank otherwise than it does. It or the choice met other work."""
    result, trials = other.result, verdict.trials_of([other.result])
    slowdown = most_slowdown(result, trials)
    if not other.misses_at_most(*ON_TIME) and other.passed_over != PassedOver.SMALL_GAIN:
        return False
    may_queue = other.modelled or result.paced  # a queue magnifies any delay
    if other.misses and other.distance > slowdown and not may_queue:
        return False
    if not choice:
        return True
    if other is choice:  # a limit that it met is safe, but a modelled queue and a fleet's size rest on its times
        return is_spoilt(result, trials) or choice.modelled
    standing = verdict.standing(other, choice)
    if is_spoilt(result, trials):
        return standing.speed.value * slowdown > 1 or not other.fits
    if other.fits:
        return standing.is_unsettled
    return slowdown > 1 and (other.modelled or (standing.speed.high or math.inf) > 1)


def _about_other_work(verdict: Verdict, afresh: Sequence[Result] = ()) -> Doubts:
    """It names those that met other work, without which the verdict might be another."""
    choice = verdict.choice
    found: dict[str, Result] = {}
    for other in verdict.assessments:
        both = [each.result for each in (choice, other) if each]
        disturbed = {each.result_id: each for each in both if was_disturbed(each, verdict.trials_of([each]))}
        if disturbed and _hangs_on_other_work(other, verdict, choice):
            found |= disturbed
    if named := [*found.values(), *afresh]:
        yield Doubt.OTHER_WORK.of(first=named[0], others=named[1:], during_all=len(named) >= len(verdict.assessments))


def _about_batteries(verdict: Verdict, choice: Result) -> Doubts:
    """A battery can cost a GPU most of its speed, so no rival is too far behind. On one device it slows all alike."""
    results = [assessment.result for assessment in verdict.assessments]
    on_battery = [result for result in results if was_on_battery(result, verdict.trials_of([result]))]
    if any(choice not in on_battery or result.device_id != choice.device_id for result in on_battery):
        yield Doubt.ON_BATTERY.of()


def decide(results: Sequence[Result], trials: Sequence[Trial], limits: Limits, by: Metric | None = None) -> Verdict:
    """`results` are one group of `like_for_like`. `trials` need raw times only for a rate or a percentile."""
    asked = Verdict(results=results, limits=limits, by=by or main_metric(results), trials_of=trials_by_result(trials))
    candidates = [result for result in fastest_first(results, asked.by) if _speaks_for(result, limits)]
    assessments = _best_first([assess(result, asked.trials_of([result]), limits) for result in candidates])
    assessments = _best_first(pass_over(assessments, limits, lambda lossy, wider: asked.standing(lossy, wider).speed))
    rivals = [asked.standing(other, assessments[0]) for other in assessments[1:] if other.fits]
    verdict = replace(asked, assessments=assessments, rivals=rivals)

    doubts = [*_about_those_left_out(verdict), *_about_other_work(verdict)]
    if choice := verdict.choice:
        doubts += [*_about_its_lead(verdict, choice.result), *_about_batteries(verdict, choice.result)]
        doubts += _about_its_limits(choice)
    return verdict.doubting(doubts)


def with_fleets(verdict: Verdict, results: Sequence[Result], fleets: Sequence[Fleet]) -> Verdict:
    """`verdict` is on one machine of the first of `fleets`, which were drawn from `results`."""
    verdict = replace(verdict, results=results, all_fleets=fleets)
    doubts = list(_about_the_lost(verdict))
    if len(results) > 1 and not all(fleet.result.workload for fleet in fleets):
        doubts.append(Doubt.FROM_LOGS.of())
    return verdict.doubting(doubts)


def with_fresh(verdict: Verdict, fresh: Assessment, trials: Sequence[Trial]) -> Verdict:
    """After the choice was measured again, in `trials`. That speaks for its limits, and not for its rivals."""
    doubts = _about_its_limits(fresh) if fresh.fits else [Doubt.FAILED_AFRESH.of(fresh=fresh)]
    if verdict.has(Doubt.MODELLED) and any(rival.speed.value > LEAST_MODELLED_SPEED for rival in verdict.rivals):
        doubts.append(Doubt.MODELLED_LEAD.of(rival=verdict.rivals[0].result))
    if is_spoilt(fresh.result, trials) or (was_disturbed(fresh.result, trials) and not fresh.fits):
        doubts += _about_other_work(verdict, [fresh.result])
    still_open = [doubt for doubt in verdict.doubts if doubt.kind not in ABOUT_LIMITS]
    return replace(verdict, fresh=fresh, doubts=still_open).doubting(doubts)
