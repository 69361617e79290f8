"""Finds the best point without measuring the whole grid. It hears results and proposes trials; it runs nothing.

A family is the points that differ only in batch. The predicted best point runs first, if there is one. The families
are climbed with single trials, and then the best points race, so that no winner rests on one lucky trial. The leader
takes turns with every trial, which puts them all on one scale however the machine drifts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ridgeline.core.limits import RATE
from ridgeline.decide.choice import Assessment
from ridgeline.stats.compare import group
from ridgeline.stats.rounds import MAX_ROUNDS
from ridgeline_agents.protocol.enums import Status, TextEnum

DEFAULT_BATCHES = (1, 2, 4, 8, 16, 32, 64)
# Matrix kernels often work best on multiples of this, so a search may add some that were not listed.
ALIGNED, MOST_ADDED = 8, 32
# Near a limit, an aligned batch is preferred if it is at least this share of the largest that would fit.
ALIGNED_WITHIN = 0.8
# Each step of a climb multiplies the batch by about this, and the climb ends when a step gains less than KNEE_GAIN.
STRIDE, KNEE_GAIN = 3, 1.03
# Noise can make latency look flat. A further sample is taken to cost at least this share of an average one.
LEAST_SLOPE = 1 / 8
# A family is dropped when this many times its ceiling would still lose. Winograd's method passes a ceiling.
CEILING_SLACK = 1.6
# A point whose merit is under this share of the best's trails by more than the noise of a trial, and does not race.
WITHIN = 0.75
# After more than one trial, it must have this share to go on.
WITHIN_PAIRED = 0.95
# So many of the best points race, until each has had so many rounds beside the leader.
RACERS, RACE_ROUNDS = 6, 4
# Two trials give an interval too wide to say anything, so no racer is left with that many.
TOO_FEW_ROUNDS = 2


class Skip(TextEnum):
    """Why a point was left out. The text is stored, and shown in a sweep's status."""

    TOO_BIG = "a smaller batch already failed or broke a limit"
    PAST_KNEE = "past the knee of the batch curve"
    OVER_LIMIT = "predicted to break a limit"
    BETWEEN = "between batches that were measured"
    LOW_CEILING = "its ceiling is below what the best reached"
    OUT_OF_TIME = "the time limit was reached"


@dataclass(frozen=True)
class Candidate:
    """A point of the grid. `listed` says that its batch was asked for. It has an `assessment` once it has run."""

    id: str
    workload: str
    family: str | None
    batch: int
    listed: bool
    ceiling_gflops: float | None
    assessment: Assessment | None
    predicted_ms: float | None = None
    # Those in which its trials took turns.
    groups: frozenset[str] = frozenset()

    def rounds_beside(self, other: "Candidate") -> int:
        return len(self.groups & other.groups) if self.groups else self.rounds

    def may_still_beat(self, leader: "Candidate") -> bool:
        return self.merit / leader.merit >= (WITHIN_PAIRED if self.rounds > 1 else WITHIN)

    @property
    def predicted_rate(self) -> float:
        return self.batch / self.predicted_ms if self.predicted_ms else 0.0

    @property
    def rate(self) -> float:
        return self.assessment.throughput if self.assessment else 0.0

    @property
    def latency_ms(self) -> float | None:
        return self.assessment.latency_ms if self.assessment else None

    @property
    def merit(self) -> float:
        return self.assessment.merit if self.assessment and self.assessment.fits else 0.0

    @property
    def rounds(self) -> int:
        return (self.assessment.result.rounds or 0) if self.assessment else 0

    @property
    def is_ok(self) -> bool:
        return self.assessment is not None and self.assessment.result.status == Status.OK

    @property
    def too_big(self) -> bool:
        """A larger batch would miss too. Too little capacity is the one miss that it may cure."""
        return self.assessment is not None and not self.assessment.misses_at_most(RATE)


@dataclass(frozen=True)
class Proposal:
    """The rounds that points should reach next. When there are none, `skipped` says why each other was left out."""

    wanted: dict[str, int] = field(default_factory=dict)
    skipped: dict[str, Skip] = field(default_factory=dict)


def search_batches(listed: Sequence[int]) -> list[int]:
    """Those listed, and aligned ones between them."""
    listed = listed or DEFAULT_BATCHES
    step = ALIGNED * (max(listed) // (ALIGNED * MOST_ADDED) + 1)
    aligned = [size for size in range(step, max(listed), step) if size > min(listed)]
    return sorted({*listed, *aligned})


def _hopeless(family: Sequence[Candidate], everyone: Sequence[Candidate]) -> bool:
    """Whether the family's ceiling is too low to beat the leader. Under a rate, throughput is not what wins."""
    leader = max(everyone, key=lambda candidate: candidate.merit)
    if not leader.merit or leader.assessment is None or leader.assessment.modelled:
        return False
    reached, ceiling = leader.assessment.result.gflops, family[0].ceiling_gflops
    return bool(reached and ceiling and ceiling * CEILING_SLACK < reached)


def _batch_at_limit(usable: Sequence[Candidate], limit_ms: float | None) -> float:
    """The batch at which latency would meet the limit, since it is about linear in the batch."""
    last = usable[-1]
    if not limit_ms or not last.latency_ms:
        return math.inf
    slope = last.latency_ms / last.batch
    before = usable[-2] if len(usable) > 1 else None
    if before and before.latency_ms:
        measured_slope = (last.latency_ms - before.latency_ms) / (last.batch - before.batch)
        slope = max(slope * LEAST_SLOPE, measured_slope)
    return last.batch + (limit_ms - last.latency_ms) / slope


def _largest_within(ahead: Sequence[Candidate], reach: float) -> Candidate | Skip:
    fitting = [candidate for candidate in ahead if candidate.batch <= reach]
    if not fitting:
        return Skip.OVER_LIMIT
    near = [candidate for candidate in fitting if candidate.batch > ALIGNED_WITHIN * reach]
    aligned = [candidate for candidate in near if candidate.batch % ALIGNED == 0]
    return (aligned or fitting)[-1]


def _climb(family: Sequence[Candidate], limit_ms: float | None) -> Candidate | Skip:
    """The family's next point, or why it has none. `family` is in order of batch."""
    tried = [candidate for candidate in family if candidate.assessment]
    if not family[0].assessment:  # a predicted start is no reason to leave out the smallest
        return family[0]
    largest = family[-1].batch
    too_big = min((candidate.batch for candidate in tried if candidate.too_big), default=largest + 1)
    usable = [candidate for candidate in tried if candidate.batch < too_big]
    if not usable:
        return Skip.TOO_BIG
    last = usable[-1]
    smaller = [candidate for candidate in usable if candidate.batch <= last.batch / 2]  # a nearer one differs by noise
    if smaller and last.rate < smaller[-1].rate * KNEE_GAIN:
        return Skip.PAST_KNEE
    ahead = [candidate for candidate in family if last.batch < candidate.batch < too_big]
    reach = min(too_big - 1, _batch_at_limit(usable, limit_ms))
    if reach < min(last.batch * STRIDE, largest):
        return _largest_within(ahead, reach)
    listed = [candidate for candidate in ahead if candidate.listed]
    if not listed:
        return Skip.BETWEEN
    return min(listed, key=lambda candidate: abs(candidate.batch - last.batch * STRIDE))


def _left_out(family: Sequence[Candidate], why_climb_ended: Skip) -> dict[str, Skip]:
    top = max((candidate.batch for candidate in family if candidate.assessment), default=0)
    untried = [candidate for candidate in family if candidate.listed and not candidate.assessment]
    return {candidate.id: Skip.BETWEEN if candidate.batch < top else why_climb_ended for candidate in untried}


def _untried_neighbours(leader: Candidate, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Of the listed batch on each side of the leader's."""
    family = [candidate for candidate in candidates if candidate.family == leader.family and candidate.listed]
    family.sort(key=lambda candidate: candidate.batch)
    below = [candidate for candidate in family if candidate.batch < leader.batch]
    above = [candidate for candidate in family if candidate.batch > leader.batch]
    return [candidate for candidate in below[-1:] + above[:1] if not candidate.assessment]


def _unlucky(candidates: Sequence[Candidate], best_rate: float) -> Candidate | None:
    """A faster point that only one slow trial may have put over the latency limit. Of several, the nearest."""
    faster = [candidate for candidate in candidates if candidate.rate > best_rate and candidate.rounds == 1]
    distances = {c.id: c.assessment.distance for c in faster if c.assessment and c.assessment.nearly}
    return min((c for c in faster if c.id in distances), key=lambda c: distances[c.id], default=None)


def _one_more_round(points: Sequence[Candidate], most_rounds: int | None) -> dict[str, int]:
    return {point.id: point.rounds + 1 for point in points if point.rounds < (most_rounds or MAX_ROUNDS)}


def _race(candidates: Sequence[Candidate], most_rounds: int | None) -> dict[str, int]:
    """One more round for the leader, and for each runner that has not had enough beside it."""
    ranked = sorted((candidate for candidate in candidates if candidate.merit), key=lambda c: -c.merit)
    runners = [candidate for candidate in ranked if candidate.may_still_beat(ranked[0])][:RACERS]
    if ranked:
        runners += _untried_neighbours(ranked[0], candidates)  # the climb strode over them
    if unlucky := _unlucky(candidates, ranked[0].rate if ranked else 0):
        runners.append(unlucky)
    due = [runner for runner in runners if runner.rounds_beside(runners[0]) < RACE_ROUNDS]
    due += [candidate for candidate in candidates if candidate.rounds == TOO_FEW_ROUNDS and candidate.is_ok]
    wanted = _one_more_round(due, most_rounds)
    return wanted and wanted | _one_more_round(ranked[:1], most_rounds)


def _predicted_best(candidates: Sequence[Candidate], limit_ms: float | None) -> Candidate | None:
    """The smallest batch that comes near the best predicted rate. `candidates` are in order of batch."""
    fitting = [c for c in candidates if c.predicted_ms and c.predicted_ms <= (limit_ms or math.inf)]
    best_rate = max((candidate.predicted_rate for candidate in fitting), default=0)
    return next((candidate for candidate in fitting if candidate.predicted_rate * KNEE_GAIN >= best_rate), None)


def climb(candidates: Sequence[Candidate], limit_ms: float | None, rounds: int | None = None) -> Proposal:
    """The next points to get a first trial, with the leader beside them. They all do one work."""
    in_batch_order = sorted(candidates, key=lambda candidate: candidate.batch)
    start = _predicted_best(in_batch_order, limit_ms)
    if start and not start.assessment:
        return Proposal({start.id: 1})
    by_family = group(in_batch_order, lambda candidate: candidate.family)
    highest_ceiling_first = sorted(by_family.values(), key=lambda family: -(family[0].ceiling_gflops or math.inf))
    steps: list[Candidate] = []
    skipped: dict[str, Skip] = {}
    for family in highest_ceiling_first:
        step = Skip.LOW_CEILING if _hopeless(family, candidates) else _climb(family, limit_ms)
        if isinstance(step, Candidate):
            steps.append(step)
        else:
            skipped |= _left_out(family, step)
    leader = max(candidates, key=lambda candidate: candidate.merit)
    if steps:  # the first leader may show other families to be hopeless
        return Proposal(_one_more_round([leader, *steps] if leader.merit else steps[:1], rounds))
    return Proposal(skipped=skipped)


def propose(candidates: Sequence[Candidate], limit_ms: float | None, rounds: int | None = None) -> Proposal:
    """Each workload is searched apart, since a smaller input would always win."""
    wanted: dict[str, int] = {}
    skipped: dict[str, Skip] = {}
    for members in group(candidates, lambda candidate: candidate.workload).values():
        climbing = climb(members, limit_ms, rounds)
        wanted |= climbing.wanted or _race(members, rounds)
        skipped |= climbing.skipped
    return Proposal(wanted) if wanted else Proposal(skipped=skipped)
