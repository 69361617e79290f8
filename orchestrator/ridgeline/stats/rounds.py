"""What is decided when a round ends: the results are levelled, and each point stops or goes on.

Points stop after different rounds, and so meet the machine at different speeds. Levelling moves each figure from its
own median until all agree best with the paired ratios, so that dividing two rows of a table gives the ratio that was
measured. Together they stay where they were.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ridgeline.core.copying import replace
from ridgeline.core.metrics import FIRST_TOKEN, LATENCY, THROUGHPUT, Metric, StopReason
from ridgeline.core.records import Result, Trial
from ridgeline.stats.compare import (
    TIE_WITHIN,
    ProcessPair,
    fastest_first,
    group,
    pair_slices,
    speed,
    speed_ratio,
    typical_log,
    variance,
)
from ridgeline.stats.statistics import LONGEST_SPELL_S, Estimate, estimate, student_t
from ridgeline.stats.summary import with_rates

# Enough for figures that start within a few percent of where they belong.
PASSES = 50
# The fewest processes whose paired ratios give an interval that can be used.
MIN_PAIRED_ROUNDS = 3
# Fewer give an absolute time too wide an interval, and a close ratio a spread too uncertain to stop on.
MIN_ROUNDS = 5
MAX_ROUNDS = 30
# The half-width of an absolute time at which more rounds stop being worth their time.
TIGHT = 0.02
# A comparison is settled once the half-width of its ratio is this small,
SETTLED = 0.02
# or no more than this share of the gap.
SETTLED_SHARE_OF_GAP = 0.5
# It is also settled once its whole interval lies this near to 1, since either result is then as good a choice.
NEGLIGIBLE = 0.04
# Before it has MIN_ROUNDS, a close one must be this much surer, since a few processes may agree by chance.
EARLY_SHARE_OF_GAP = 0.2
# Two results are close if their gap is under this.
CLOSE = 0.15
# Trials that do not take turns must stretch over this many budgets. Five in one fast spell agree, and are all wrong.
SPAN_BUDGETS = 5


@dataclass(frozen=True)
class _Tie:
    """One result's logarithm should be that of `other` plus `log_ratio`."""

    other: str
    log_ratio: float
    weight: float


def _ties(trials: Sequence[Trial], figure: str) -> dict[str, list[_Tie]]:
    pairs: dict[tuple[str, str], list[ProcessPair]] = defaultdict(list)
    for members in group(trials, lambda trial: trial.group_id).values():
        in_order = sorted(members, key=lambda trial: trial.result_id)
        for top, bottom in itertools.combinations(in_order, 2):
            if pair := pair_slices(top.slices or (), bottom.slices or (), figure):
                pairs[top.result_id, bottom.result_id].append(pair)
    ties = defaultdict(list)
    for (top_id, bottom_id), shared in pairs.items():
        log_ratio, weight = typical_log(shared), 1 / variance(shared)
        ties[top_id].append(_Tie(bottom_id, log_ratio, weight))
        ties[bottom_id].append(_Tie(top_id, -log_ratio, weight))
    return ties


def _levels(trials: Sequence[Trial], figure: str) -> dict[str, float]:
    """By least squares: each result in turn takes the weighted mean of what the others say of it."""
    ties, by_result = _ties(trials, figure), group(trials, lambda trial: trial.result_id)
    if not ties:
        return {}
    own = {key: math.log(statistics.median(getattr(trial, figure) for trial in by_result[key])) for key in ties}
    logs = dict(own)
    for _ in range(PASSES):
        for result_id, tied in ties.items():
            total = sum(tie.weight * (logs[tie.other] + tie.log_ratio) for tie in tied)
            logs[result_id] = total / sum(tie.weight for tie in tied)
    drift = statistics.median(logs[result_id] - own[result_id] for result_id in ties)
    return {result_id: math.exp(log - drift) for result_id, log in logs.items()}


def _at_level(result: Result, latency_ms: float, calls_per_s: float) -> Result:
    """Its intervals and percentiles stay its own, but never lie on the wrong side of the new figures."""
    samples_per_s = calls_per_s * (result.batch or 1)
    moved = replace(
        result,
        latency_ms=latency_ms,
        latency_low_ms=result.latency_low_ms and min(result.latency_low_ms, latency_ms),
        latency_high_ms=result.latency_high_ms and max(result.latency_high_ms, latency_ms),
        p90_ms=result.p90_ms and max(result.p90_ms, latency_ms),
        p99_ms=result.p99_ms and max(result.p99_ms, latency_ms),
        calls_per_s=calls_per_s,
        samples_per_s=samples_per_s,
        samples_low_per_s=result.samples_low_per_s and min(result.samples_low_per_s, samples_per_s),
        samples_high_per_s=result.samples_high_per_s and max(result.samples_high_per_s, samples_per_s),
        joules_per_sample=result.power_w / samples_per_s if result.power_w else None,
    )
    return with_rates(moved)


def levelled(results: Sequence[Result], trials: Sequence[Trial]) -> list[Result]:
    """Those that shared a group with another, on one scale. `trials` are those of one sweep on one device."""
    sliced = [trial for trial in trials if trial.slices]
    latencies, rates = _levels(sliced, "median_ms"), _levels(sliced, "calls_per_s")
    tied = [result for result in results if result.result_id in latencies]
    return [_at_level(result, latencies[result.result_id], rates[result.result_id]) for result in tied]


@dataclass(frozen=True)
class Contest:
    """A comparison that a sweep exists to settle. `speed` is the rival's over the leader's."""

    rival: Result
    leader: Result
    speed: Estimate
    by: Metric = THROUGHPUT

    @property
    def gap(self) -> float:
        """As a logarithm, which for small gaps is about their share."""
        return abs(math.log(self.speed.value))

    @property
    def rounds(self) -> int:
        return min(self.rival.rounds or 0, self.leader.rounds or 0)


def _against_the_best(results: Sequence[Result], trials_of: Mapping[str, list[Trial]], by: Metric) -> Iterator[Contest]:
    leader, *rivals = fastest_first(results, by)
    for rival in rivals:
        both = trials_of.get(rival.result_id, []) + trials_of.get(leader.result_id, [])
        yield Contest(rival, leader, speed_ratio(rival, leader, both, by), by)


def contests(results: Sequence[Result], trials: Sequence[Trial]) -> list[Contest]:
    """In each figure that ranks: each result against its workload's best, and those against the best of all.

    Only the smallest batch contends for the shortest time, since no one would choose a larger one for that.
    """
    trials_of = group(trials, lambda trial: trial.result_id)
    smallest = min((result.batch or 1 for result in results), default=1)
    found: list[Contest] = []
    for metric in (THROUGHPUT, LATENCY, FIRST_TOKEN):
        contenders = [result for result in results if metric == THROUGHPUT or (result.batch or 1) == smallest]
        workloads = group(fastest_first(contenders, metric), lambda result: result.workload).values()
        for members in workloads:
            found += _against_the_best(members, trials_of, metric)
        if workloads:
            found += _against_the_best([members[0] for members in workloads], trials_of, metric)
    return found


def _time_is_tight(result: Result) -> bool:
    found = speed(result, LATENCY)
    return (result.rounds or 0) >= MIN_ROUNDS and found is not None and (found.half_width or 0) <= TIGHT


def _is_settled(contest: Contest) -> bool:
    half_width = contest.speed.half_width
    if half_width is None:
        return False
    if (contest.speed.high or math.inf) * TIE_WITHIN < 1:
        return True
    if contest.gap < CLOSE and contest.rounds < MIN_ROUNDS:
        return half_width <= EARLY_SHARE_OF_GAP * contest.gap
    if contest.gap + half_width <= NEGLIGIBLE:
        return True
    return half_width <= max(SETTLED, SETTLED_SHARE_OF_GAP * contest.gap)


def _may_be_told_apart(contest: Contest, most_rounds: int) -> bool:
    """Whether so many rounds, as noisy as those so far, would show the gap, or show that there is none."""
    half_width = contest.speed.half_width
    if half_width is None or contest.rounds < MIN_PAIRED_ROUNDS:
        return True
    now, then = (student_t(rounds) / math.sqrt(rounds) for rounds in (contest.rounds, most_rounds))
    return half_width * then / now <= max(contest.gap, NEGLIGIBLE)


def _is_false_tie(contest: Contest) -> bool:
    """It would be shown as a tie only for want of rounds, so it gets a few more than the budget allows."""
    far_apart = contest.gap >= CLOSE
    return far_apart and contest.speed.covers(1) is not False and (contest.rival.rounds or 0) < 2 * MIN_ROUNDS


def closeness(contests: Sequence[Contest]) -> dict[str, float]:
    """Each result's smallest gap to a leader, by its id. Groups that are filled in this order hold close rivals."""
    gaps = {contest.leader.result_id: 0.0 for contest in contests}
    for contest in contests:
        rival_id = contest.rival.result_id
        gaps[rival_id] = min(contest.gap, gaps.get(rival_id, math.inf))
    return gaps


@dataclass(frozen=True)
class StoppingRule:
    """Exactly `rounds` if given. Otherwise until there is no more to learn, or no room left in `budget_s`."""

    rounds: int | None
    budget_s: float

    @classmethod
    def of(cls, spec: Mapping[str, Any]) -> Self:
        return cls(spec["rounds"], spec["budget"])

    @property
    def least_span_s(self) -> float:
        return min(SPAN_BUDGETS * self.budget_s, LONGEST_SPELL_S)

    def _most_rounds(self, rounds: int, spent_s: float) -> int:
        """That the budget allows a point whose `rounds` have taken so long."""
        return min(int(self.budget_s * rounds / spent_s), MAX_ROUNDS) if spent_s else MAX_ROUNDS

    def _is_spent(self, rounds: int, spent_s: float) -> bool:
        return rounds >= self._most_rounds(rounds, spent_s)

    def after_trial(self, medians_ms: Sequence[float], spent_s: float, span_s: float) -> StopReason | None:
        """Why a point that takes no turns should stop, or None to go on. `span_s` is that of its trials."""
        if len(medians_ms) < (self.rounds or MIN_ROUNDS):
            return None
        if self.rounds:
            return StopReason.ROUNDS
        if span_s < self.least_span_s and len(medians_ms) < MAX_ROUNDS:
            return None
        if (estimate(medians_ms, span_s).half_width or 0) <= TIGHT:
            return StopReason.TIGHT
        return StopReason.BUDGET if self._is_spent(len(medians_ms), spent_s) else None

    def after_round(
        self, results: Sequence[Result], spent_s: Mapping[str, float], contests: Sequence[Contest], stands_alone: bool
    ) -> dict[str, StopReason]:
        """Which of the open points that take turns should stop, and why. It and `spent_s` go by their ids.

        A leader `stands_alone`, and so needs a tight time of its own, if it has no rival or rivals on other machines.
        """
        rounds_of = {result.result_id: result.rounds or 1 for result in results}
        spent = {result_id for result_id, rounds in rounds_of.items() if self._is_spent(rounds, spent_s[result_id])}
        unsure, going_on = set[str](), set[str]()
        for contest in contests:
            if not _is_settled(contest):
                both = {contest.rival.result_id, contest.leader.result_id}
                unsure |= both
                rival = contest.rival
                most_rounds = self._most_rounds(rival.rounds or 1, spent_s[rival.result_id])
                is_promising = rival.result_id not in spent and _may_be_told_apart(contest, most_rounds)
                if is_promising or _is_false_tie(contest):
                    going_on |= both  # a leader stays for as long as any rival

        leaders = {contest.leader.result_id for contest in contests} or set(rounds_of)
        for result in results:
            result_id, rounds = result.result_id, result.rounds or 0
            if rounds < MIN_PAIRED_ROUNDS:
                going_on.add(result_id)
            if stands_alone and result_id in leaders and not _time_is_tight(result):
                unsure.add(result_id)
                if rounds < MIN_ROUNDS or result_id not in spent:
                    going_on.add(result_id)
        stopping = rounds_of.keys() - going_on
        return {result_id: StopReason.BUDGET if result_id in unsure else StopReason.TIGHT for result_id in stopping}

    def left_s(self, rounds: int, spent_s: float) -> float:
        """About the time that an open point still needs."""
        return max((self.rounds or MIN_ROUNDS) - rounds, 1) * spent_s / rounds
