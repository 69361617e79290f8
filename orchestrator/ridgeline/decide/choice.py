"""How a result stands against limits, and when a narrower precision may win. `verdict` chooses among results."""

import heapq
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ridgeline.core.limits import MAX_LATENCY, MEDIAN, RATE, USUAL_LIMITS, About, Limit, Limits
from ridgeline.core.metrics import Summary
from ridgeline.core.records import Result, Trial
from ridgeline.decide.remarks import Doubt, Remark
from ridgeline.stats.compare import WITHIN_ONE_TRIAL
from ridgeline.stats.statistics import Estimate, passes_tail, percentile, samples_to_pass
from ridgeline_agents.protocol.enums import PACKED_WEIGHTS, Precision, Status
from ridgeline_agents.scenarios.arrivals import arrival_times

# Past this share of its capacity a queue grows without useful bound.
MOST_LOAD = 0.95
# Enough for a steady p99 in a few milliseconds, and for a queue to form even of very large batches.
SIMULATED_SAMPLES, FEWEST_SIMULATED_CALLS = 20_000, 20
# A miss this small may be one trial's noise.
NEARLY = 1.4
# A smaller gain is worth no change in the answers.
LEAST_GAIN = 1.05
# These fit a scale to the data, so made-up inputs say little of them. The others only round.
QUANTIZED = (Precision.INT16, Precision.FP8, Precision.MIXED, Precision.INT8, *PACKED_WEIGHTS)
# Those that lose something against fp32.
WIDEST_FIRST: list[str] = [precision for precision in Precision if precision not in (Precision.FP64, Precision.FP32)]


@dataclass(frozen=True)
class Reading:
    """A result's figure beside the bound on it. One that is unknown is None, and meets no limit."""

    limit: Limit
    value: float | None
    bound: float
    # The ends of its interval that are known.
    ends: Sequence[float] = ()
    percentile: float = MEDIAN

    @property
    def is_met(self) -> bool:
        return self.value is not None and self.limit.allows(self.value, self.bound)

    @property
    def is_close(self) -> bool:
        """Its interval reaches to the other side of the bound."""
        return any(self.limit.allows(end, self.bound) != self.is_met for end in self.ends)

    @property
    def ratio(self) -> float:
        """How many times better the figure would have to be."""
        if not self.value or not self.bound:
            return math.inf
        if not self.limit.is_a_least:
            return self.value / self.bound
        if self.limit.about == About.QUALITY:  # a share, of which it is the shortfall from 1 that counts
            return (1 - self.value) / (1 - self.bound) if self.bound < 1 else math.inf
        return self.bound / (self.value * MOST_LOAD if self.limit is RATE else self.value)


def readings(summary: Summary, bounds: Mapping[Limit, float]) -> list[Reading]:
    return [Reading(limit, limit.of(summary), bound, limit.interval_of(summary)) for limit, bound in bounds.items()]


def unmet(found: Sequence[Reading]) -> list[Reading]:
    return [reading for reading in found if not reading.is_met]


def usual_bounds(scores: Summary) -> dict[Limit, float]:
    """On the best measure of quality that real samples gave. Empty if they gave none."""
    for usual in USUAL_LIMITS:
        if known := {limit: bound for limit, bound in usual.bounds.items() if limit.of(scores) is not None}:
            if scores.accuracy == 0 and usual is USUAL_LIMITS[0]:  # with such labels, nothing can be lost
                continue
            is_made_up = not scores.has_real_samples and any(limit.from_any_inputs for limit in known)
            return {} if is_made_up else known
    return {}


@dataclass(frozen=True, kw_only=True)
class Tail:
    """Of `count` samples under a real load, so many were `late`. MLPerf's rule says whether that is few enough."""

    late: int
    count: int
    percentile: float

    @property
    def passes(self) -> bool:
        return passes_tail(self.late, self.count, self.percentile)

    @property
    def needed(self) -> int:
        """The count among which so many would pass."""
        return samples_to_pass(self.late, self.percentile)


class PassedOver(Enum):
    """Why a narrower precision may not win, though it meets the limits that were given."""

    # Its `misses` are those of the usual limits.
    LOSES_QUALITY = auto()
    NOT_SCORED = auto()
    SMALL_GAIN = auto()


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """One result against limits. `latency_ms` is at their percentile, and `modelled` says that it was simulated."""

    result: Result
    latency_ms: float | None = None
    modelled: bool = False
    met: Sequence[Reading] = ()
    misses: Sequence[Reading] = ()
    # Reasons to doubt its figures, or that they meet the limits.
    doubts: Sequence[Remark[Doubt]] = ()
    # For one that fits a limit on the tail under a real load.
    tail: Tail | None = None
    passed_over: PassedOver | None = None
    # For one that is passed over, and would have won: how many times as good as the choice it is.
    lead: Estimate | None = None

    @property
    def is_eligible(self) -> bool:
        """Only its figures can keep it from fitting."""
        return self.result.status == Status.OK and not self.passed_over

    @property
    def fits(self) -> bool:
        return self.is_eligible and not self.misses

    @property
    def misses_only_unknowns(self) -> bool:
        """It might fit, if its figures were known."""
        return self.is_eligible and bool(self.misses) and all(miss.value is None for miss in self.misses)

    def misses_at_most(self, *limits: Limit) -> bool:
        return self.is_eligible and all(miss.limit in limits for miss in self.misses)

    @property
    def distance(self) -> float:
        """The ratio of its worst miss."""
        return max((miss.ratio for miss in self.misses), default=1.0 if self.fits else math.inf)

    @property
    def nearly(self) -> bool:
        """It misses only one limit on time, and by so little that more trials may show it to fit."""
        if len(self.misses) != 1:
            return False
        limit = self.misses[0].limit
        return limit.about == About.TIME and limit is not RATE and self.distance < NEARLY

    @property
    def throughput(self) -> float:
        return self.result.samples_per_s or 0.0

    @property
    def merit(self) -> float:
        """With a rate to keep up with, the lowest latency is best; otherwise the highest throughput."""
        if self.modelled:
            return 1 / (self.latency_ms or math.inf)
        return self.throughput


def response_times(service_ms: Sequence[float], limits: Limits, *, batch: int, streams: int) -> list[float]:
    """Simulates samples that wait for their batch to fill, then for a free stream, and then are served.

    Each call takes one of `service_ms`, at random. The samples' latencies come back sorted.
    """
    assert limits.rate
    draw = random.Random(0)
    calls = max(SIMULATED_SAMPLES // batch, FEWEST_SIMULATED_CALLS)
    arrivals_ms = arrival_times(limits.rate / 1e3, calls * batch, limits.arrivals, draw)
    free_at_ms = [0.0] * streams  # a heap, so the first is the next stream to be free
    latencies_ms: list[float] = []
    for start in range(0, len(arrivals_ms), batch):
        samples = arrivals_ms[start : start + batch]
        ended_ms = max(free_at_ms[0], samples[-1]) + draw.choice(service_ms)
        heapq.heapreplace(free_at_ms, ended_ms)
        latencies_ms += [ended_ms - arrived_ms for arrived_ms in samples]
    return sorted(latencies_ms)


def _latency_ms(result: Result, times_ms: Sequence[float], limits: Limits, modelled: bool) -> float | None:
    """At the limits' percentile. Where the calls are too few for that, the slowest stands in."""
    if modelled and result.latency_ms:
        service_ms = times_ms or [result.latency_ms]
        simulated = response_times(service_ms, limits, batch=result.batch or 1, streams=result.streams or 1)
        return simulated[int(len(simulated) * limits.percentile / 100)]
    if limits.percentile == MEDIAN:
        return result.latency_ms
    if not times_ms:  # an imported log may still state the percentile
        return {90.0: result.p90_ms, 99.0: result.p99_ms}.get(limits.percentile)
    return percentile(times_ms, limits.percentile) or times_ms[-1]


def _at_percentile(median: Reading, latency_ms: float | None, rank: float) -> Reading:
    """A percentile is taken to be as uncertain, in proportion, as the median."""
    ends = [end * latency_ms / median.value for end in median.ends] if latency_ms and median.value else []
    return replace(median, value=latency_ms, ends=ends, percentile=rank)


def _tail(result: Result, times_ms: Sequence[float], limits: Limits) -> Tail | None:
    if not (result.offered_rate and limits.has_tail_limit and times_ms):
        return None
    late = sum(time_ms > limits.bounds[MAX_LATENCY] for time_ms in times_ms)
    return Tail(late=late, count=len(times_ms), percentile=limits.percentile)


def _near_limit(reading: Reading) -> Remark[Doubt]:
    kind = Doubt.QUALITY_NEAR_LIMIT if reading.limit.about == About.QUALITY else Doubt.NEAR_LIMIT
    return kind.of(limit=reading.limit)


def assess(result: Result, trials: Sequence[Trial], limits: Limits) -> Assessment:
    """Which limits a result misses. `trials` are its own, with raw times."""
    if result.status != Status.OK:
        return Assessment(result=result)
    found = readings(result, limits.bounds)
    modelled = bool(limits.rate) and not result.offered_rate
    rate = result.offered_rate or limits.rate or 0
    is_too_slow = (result.samples_per_s or 0) * MOST_LOAD < rate if modelled else result.overloaded
    if is_too_slow:
        # Its queue would grow without end, so only the time of a call alone can be set against the latency limit.
        misses = [Reading(RATE, result.samples_per_s, rate), *unmet(found)]
        return Assessment(result=result, modelled=modelled, misses=misses)

    times_ms = sorted(time_ms for trial in trials for time_ms in trial.times_ms)
    latency_ms = _latency_ms(result, times_ms, limits, modelled)
    found = [_at_percentile(one, latency_ms, limits.percentile) if one.limit is MAX_LATENCY else one for one in found]
    misses = unmet(found)
    met = [] if misses else found
    tail = None if misses else _tail(result, times_ms, limits)

    doubts = []
    rests_on_calls = bool(times_ms or (modelled and result.latency_ms))
    if tail:  # which says all that the other doubts about latency would
        doubts += [] if tail.passes else [Doubt.TAIL_UNPROVEN.of(tail=tail)]
    elif rests_on_calls and limits.percentile > MEDIAN and percentile(times_ms, limits.percentile) is None:
        doubts.append(Doubt.TOO_FEW_CALLS.of(percentile=limits.percentile, calls=len(times_ms) or 1))
    doubts += [_near_limit(one) for one in met if one.is_close and not (tail and one.limit is MAX_LATENCY)]
    return Assessment(
        result=result, latency_ms=latency_ms, modelled=modelled, met=met, misses=misses, doubts=doubts, tail=tail
    )


# How many times as good the first is as the second.
LeadOf = Callable[[Assessment, Assessment], Estimate]


def _narrowness(assessment: Assessment) -> int:
    """A log's is taken as none, since nothing shows its outputs. A table that Ridgeline exported does show them."""
    result = assessment.result
    shows_outputs = result.workload or result.output_error is not None
    return 1 + WIDEST_FIRST.index(result.precision) if shows_outputs and result.precision in WIDEST_FIRST else 0


def is_sure_gain(lead: Estimate) -> bool:
    return lead.value * WITHIN_ONE_TRIAL >= 1 if lead.low is None else lead.low >= LEAST_GAIN


def _judge_lossy(lossy: Assessment, beaten: Assessment | None, lead_of: LeadOf | None) -> Assessment:
    """`beaten` is the best in a wider precision, if that is behind it."""
    result = lossy.result
    bounds = usual_bounds(result)
    if lost := unmet(readings(result, bounds)):
        return replace(lossy, misses=lost, passed_over=PassedOver.LOSES_QUALITY)
    needs_scores = result.precision in QUANTIZED and not result.synthetic  # random weights have no quality
    if beaten and needs_scores and not bounds:
        return replace(lossy, passed_over=PassedOver.NOT_SCORED)
    if beaten and lead_of and not is_sure_gain(lead_of(lossy, beaten)):
        return replace(lossy, passed_over=PassedOver.SMALL_GAIN)
    return lossy


def pass_over(best_first: Sequence[Assessment], limits: Limits, lead_of: LeadOf | None) -> list[Assessment]:
    """The same in the same order, with those marked that lose too much, or gain too little.

    None is, if the limits say what loss of quality is acceptable. Without `lead_of`, gains are not judged.
    """
    judged = list(best_first)
    if limits.has_quality_limit:
        return judged
    lossy_places = [place for place, each in enumerate(judged) if each.fits and _narrowness(each)]
    for place in sorted(lossy_places, key=lambda place: _narrowness(judged[place])):
        lossy = judged[place]
        wider = (at for at, each in enumerate(judged) if each.fits and _narrowness(each) < _narrowness(lossy))
        best_wider = next(wider, -1)
        judged[place] = _judge_lossy(lossy, judged[best_wider] if best_wider > place else None, lead_of)

    choice = next((each for each in judged if each.fits), None)
    if choice and lead_of:
        for place, ahead in enumerate(judged[: judged.index(choice)]):
            if ahead.passed_over:
                judged[place] = replace(ahead, lead=lead_of(ahead, choice))
    return judged
