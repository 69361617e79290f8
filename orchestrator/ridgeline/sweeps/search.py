"""Finds the best point without measuring the whole grid. It hears results and proposes trials; it runs nothing.

A family is the points that differ only in batch. Each family is climbed with single trials, the most promising first,
and then the leaders race, so that no winner rests on one lucky trial.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ridgeline.analysis.choice import Assessment
from ridgeline.analysis.compare import group

DEFAULT_BATCHES = (1, 2, 4, 8, 16, 32, 64)
# Matrix kernels often work best on multiples of this, so a search may add some that were not listed.
ALIGNED, MOST_ADDED = 8, 32
# Each step of a climb multiplies the batch by about this, and the climb ends when a step gains less than KNEE_GAIN.
STRIDE, KNEE_GAIN = 3, 1.03
# A family is dropped when this many times its ceiling would still lose. Winograd's method passes a ceiling.
CEILING_SLACK = 1.6
# So many leaders get so many rounds. One that trails the best by more than the noise of a trial is left behind.
RACE, WITHIN = ((8, 3), (4, 6), (2, 10)), 0.75


@dataclass(frozen=True)
class Candidate:
    id: str
    workload: str
    family: str
    batch: int
    listed: bool
    ceiling_gflops: float | None
    found: Assessment | None

    @property
    def rate(self) -> float:
        return (self.found and self.found.result.samples_per_s) or 0.0

    @property
    def merit(self) -> float:
        return self.found.merit if self.found and self.found.fits else 0.0

    @property
    def rounds(self) -> int:
        return (self.found and self.found.result.rounds) or 0


@dataclass(frozen=True)
class Proposal:
    """The rounds that points should reach next. When there are none, `skipped` says why each other was left out."""

    wanted: dict[str, int] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


def search_batches(listed: Sequence[int]) -> list[int]:
    listed = listed or DEFAULT_BATCHES
    step = ALIGNED * (max(listed) // (ALIGNED * MOST_ADDED) + 1)
    return sorted({*listed, *(size for size in range(step, max(listed), step) if size > min(listed))})


def _hopeless(family: Sequence[Candidate], everyone: Sequence[Candidate]) -> bool:
    leader = max(everyone, key=lambda candidate: candidate.merit)
    result, ceiling = leader.found and leader.found.result, family[0].ceiling_gflops
    if not (leader.merit and leader.found and result and result.gflops and ceiling) or leader.found.modelled:
        return False
    return ceiling * CEILING_SLACK < result.gflops


def _climb(family: Sequence[Candidate], limit_ms: float | None) -> Candidate | str:
    """The family's next point, or why it has none."""
    tried = [candidate for candidate in family if candidate.found]
    if not tried:
        return family[0]
    too_big = min((c.batch for c in tried if c.found and c.found.too_big), default=family[-1].batch + 1)
    if not (usable := [candidate for candidate in tried if candidate.batch < too_big]):
        return "a smaller batch already failed or broke a limit"
    last = usable[-1]
    assert last.found
    smaller = [candidate for candidate in usable if candidate.batch <= last.batch / 2]  # a nearer one differs by noise
    if smaller and last.rate < smaller[-1].rate * KNEE_GAIN:
        return "past the knee of the batch curve"
    ahead = [candidate for candidate in family if last.batch < candidate.batch < too_big]
    reach = too_big - 1.0
    if limit_ms and last.found.latency_ms:  # latency is about linear in the batch
        slope = last.found.latency_ms / last.batch
        if len(usable) > 1 and (before := usable[-2].found) and before.latency_ms:
            slope = max(slope / 8, (last.found.latency_ms - before.latency_ms) / (last.batch - usable[-2].batch))
        reach = min(reach, last.batch + (limit_ms - last.found.latency_ms) / slope)
    near_limit = reach < min(last.batch * STRIDE, family[-1].batch)
    if near_limit:
        fitting = [candidate for candidate in ahead if candidate.batch <= reach]
        aligned = [c for c in fitting if c.batch % ALIGNED == 0 and c.batch > 0.8 * reach]
        return (aligned or fitting)[-1] if fitting else "predicted to break a limit"
    listed = [candidate for candidate in ahead if candidate.listed]
    return (
        min(listed, key=lambda c: abs(c.batch - last.batch * STRIDE))
        if listed
        else "between batches that were measured"
    )


def _propose_one(candidates: Sequence[Candidate], limit_ms: float | None, rounds: int | None) -> Proposal:
    families = [sorted(family, key=lambda c: c.batch) for family in group(candidates, lambda c: c.family).values()]
    skipped: dict[str, str] = {}
    for family in sorted(families, key=lambda family: -(family[0].ceiling_gflops or float("inf"))):
        step = (
            "its ceiling is below what the best reached" if _hopeless(family, candidates) else _climb(family, limit_ms)
        )
        if isinstance(step, Candidate):
            return Proposal({step.id: 1})
        top = max((candidate.batch for candidate in family if candidate.found), default=0)
        between = "between batches that were measured"
        skipped |= {c.id: between if c.batch < top else step for c in family if c.listed and not c.found}
    ranked = sorted((candidate for candidate in candidates if candidate.merit), key=lambda c: -c.merit)
    leaders = [candidate for candidate in ranked if candidate.merit >= WITHIN * ranked[0].merit]
    # One slow trial may be all that put a point over the latency limit.
    unlucky = [
        c for c in candidates if c.found and c.found.nearly and c.rate > WITHIN * (ranked[0].rate if ranked else 0)
    ]
    unlucky.sort(key=lambda candidate: candidate.found.distance if candidate.found else 0)
    for stage, (count, needed) in enumerate(RACE):
        needed = min(needed, rounds or needed)
        wanted = {c.id: needed for c in leaders[:count] + unlucky[: count // 2] if c.rounds < needed}
        if stage == 1 and leaders:  # the climb strode over the leader's neighbours
            line = sorted((c for c in candidates if c.family == leaders[0].family and c.listed), key=lambda c: c.batch)
            near = [c for c in line if c.batch < leaders[0].batch][-1:] + [
                c for c in line if c.batch > leaders[0].batch
            ][:2]
            wanted = {candidate.id: 1 for candidate in near if not candidate.found} or wanted
        if wanted:
            return Proposal(wanted)
    return Proposal(skipped=skipped)


def propose(candidates: Sequence[Candidate], limit_ms: float | None, rounds: int | None = None) -> Proposal:
    """Each workload is searched apart, since a smaller input would always win."""
    parts = [_propose_one(part, limit_ms, rounds) for part in group(candidates, lambda c: c.workload).values()]
    if wanted := {key: count for part in parts for key, count in part.wanted.items()}:
        return Proposal(wanted)
    return Proposal(skipped={key: reason for part in parts for key, reason in part.skipped.items()})
