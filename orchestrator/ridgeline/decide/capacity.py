"""What load a result can bear within its limits, how many machines a load needs, and what they cost.

The highest rate is first modelled, and then sought by trial.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ridgeline.core.limits import MAX_LATENCY, RATE, Limits
from ridgeline.core.metrics import CHANCE_DEVIATIONS, THROUGHPUT
from ridgeline.core.records import Price, Result, Trial
from ridgeline.decide.choice import MOST_LOAD, Assessment, assess, pass_over
from ridgeline.decide.comparable import trials_by_result
from ridgeline.stats.compare import fastest_first, group
from ridgeline.stats.gap import capacity_of
from ridgeline.stats.statistics import Estimate

# Loads are tried in these steps from the top down. A batch fills too slowly under a light one, so that may fail too.
COARSE_STEPS, HALVINGS = 10, 5
# Measuring stops once a rate that passed and one that failed are this close, or after so many rates.
CLOSE_ENOUGH, MOST_MEASURED = 1.06, 7
# How far the next rate lies from the last, until one has passed and one failed. A real queue is seldom the shorter.
FIRST_SHARE, STEP_UP, STEP_DOWN = 0.9, 1.12, 0.75
# The last call ends after the last arrival, so a trial seems to serve a little less than it does.
SERVED_SHARE = 0.99
# Machines are added, for shorter queues, until each is this idle. More would hardly help.
LEAST_LOAD = 0.05
# Each try has at least this many times the machines of the last, and the gap is then halved.
GROWTH = 1.5


@dataclass(frozen=True, kw_only=True)
class HighestRate:
    """In samples a second. If it was `measured`, `failed_at` is the lowest rate above it that did not pass."""

    result: Result
    rate: float
    measured: bool = False
    failed_at: float | None = None


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


def modelled_rate(result: Result, trials: Sequence[Trial], limits: Limits) -> HighestRate | None:
    """None if it meets the limits under no load."""
    capacity = capacity_of(result)
    if not capacity:
        return None

    def fits(rate: float) -> bool:
        return assess(result, trials, limits.at_rate(rate)).fits

    step = MOST_LOAD * capacity / COARSE_STEPS
    rates = [step * count for count in range(COARSE_STEPS, 0, -1)]
    rate = next(filter(fits, rates), None)
    if rate is None:
        return None
    for _ in range(HALVINGS):
        step /= 2
        if fits(rate + step):
            rate += step
    digit = 10 ** (math.floor(math.log10(rate)) - 2)
    return HighestRate(result=result, rate=_rounded(rate // digit * digit))


def passed(loaded: Assessment) -> bool:
    """A short trial can end before a growing queue breaks the limit, so the rate must really have been served."""
    result = loaded.result
    least_share = SERVED_SHARE - CHANCE_DEVIATIONS / math.sqrt(result.calls or 1)
    was_served = (result.samples_per_s or 0) >= least_share * (result.offered_rate or 0)
    return loaded.fits and was_served and (loaded.tail is None or loaded.tail.passes)


def bracket(tried: Mapping[float, Assessment]) -> tuple[float | None, float | None]:
    """The highest rate that passed, and the lowest above it that did not."""
    highest = max((rate for rate, loaded in tried.items() if passed(loaded)), default=None)
    return highest, min((rate for rate in tried if rate > (highest or 0)), default=None)


def next_rate(expected: float, tried: Mapping[float, Assessment]) -> float | None:
    """None when the search is over."""
    if not tried:
        return _rounded(FIRST_SHARE * expected)
    if len(tried) >= MOST_MEASURED:
        return None
    highest, failed_at = bracket(tried)
    if highest and failed_at:
        return _rounded(math.sqrt(highest * failed_at)) if failed_at > CLOSE_ENOUGH * highest else None
    return _rounded(highest * STEP_UP if highest else min(tried) * STEP_DOWN)


def hourly(price: Price | None, power_w: float | None) -> float | None:
    """None if there is no price, or its electricity cannot be worked out. The `results` view has the same sum."""
    if price is None:
        return None
    if not price.per_kwh:
        return price.per_hour
    watts = price.watts or power_w
    return price.per_hour + price.per_kwh * watts / 1000 if watts else None


def cost_per_million(price: Price | None, samples_per_s: float, power_w: float | None) -> float | None:
    per_hour = hourly(price, power_w)
    return None if per_hour is None else per_hour * 1e6 / (3600 * samples_per_s)


def hourly_price_of(result: Result) -> float | None:
    """The one that its cost rests on."""
    cost, rate = result.cost_per_million, result.samples_per_s
    return cost * rate * 3600 / 1e6 if cost and rate else None


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """So many machines, each with a `result`'s settings and an even share of the load. Unknown costs are None."""

    result: Result
    count: int
    rate_each: float
    # At the limits' percentile, with batch filling and queueing. It is modelled.
    latency_ms: float | None
    cost_per_hour: float | None
    # Of the load's samples, so idle time is paid for too.
    cost_per_million: float | None
    # Every setting of its device, on the fewest machines that meet the limits, or else at its nearest miss.
    considered: Sequence[Assessment] = ()


def _fewest(result: Result, trials: Sequence[Trial], limits: Limits) -> tuple[int, Assessment]:
    """The fewest machines that meet the limits, or else the count that came nearest.

    More machines shorten queues, but fill batches more slowly. So latency falls, and may then rise.
    """
    rate, capacity = limits.rate or 0, result.samples_per_s or 1

    def with_count(count: int) -> Assessment:
        return assess(result, trials, limits.at_rate(rate / count))

    enough = math.ceil(rate / (capacity * MOST_LOAD))
    too_few = enough - 1
    misses = []
    while not (found := with_count(enough)).fits:
        misses.append((enough, found))
        if not found.misses_at_most(MAX_LATENCY, RATE) or rate / enough < capacity * LEAST_LOAD:
            return min(misses, key=lambda miss: miss[1].distance)
        too_few, enough = enough, math.ceil(enough * GROWTH)
    while enough - too_few > 1:
        middle = (enough + too_few) // 2
        if (tried := with_count(middle)).fits:
            enough, found = middle, tried
        else:
            too_few = middle
    return enough, found


def _fleet(count: int, found: Assessment, rate: float, price: Price | None) -> Fleet:
    result = found.result
    each = hourly(price, result.power_w)
    return Fleet(
        result=result,
        count=count,
        rate_each=rate / count,
        latency_ms=found.latency_ms,
        cost_per_hour=None if each is None else each * count,
        cost_per_million=cost_per_million(price, rate / count, result.power_w),
    )


def fleets(
    results: Sequence[Result], trials: Sequence[Trial], limits: Limits, prices: Mapping[str, Price | None]
) -> list[Fleet]:
    """Each device's cheapest way to bear the limits' rate: the cheapest first, and those of unknown cost last."""
    trials_of = trials_by_result(trials)
    sized, assessments = {}, []
    for result in fastest_first((result for result in results if not result.paced), THROUGHPUT):
        count, assessment = _fewest(result, trials_of([result]), limits)
        sized[result.result_id] = _fleet(count, assessment, limits.rate or 0, prices.get(result.device_id))
        assessments.append(assessment)

    def expense(assessment: Assessment) -> tuple[float, int, float]:
        fleet = sized[assessment.result.result_id]
        return fleet.cost_per_hour or math.inf, fleet.count, fleet.latency_ms or 0

    def saving(lossy: Assessment, wider: Assessment) -> Estimate:
        ours, theirs = (sized[assessment.result.result_id] for assessment in (lossy, wider))
        ratio = theirs.count / ours.count
        if ours.cost_per_hour and theirs.cost_per_hour:
            ratio = theirs.cost_per_hour / ours.cost_per_hour
        return Estimate(ratio, ratio, ratio)

    judged = pass_over(sorted(assessments, key=expense), limits, saving)
    considered = group(judged, lambda assessment: assessment.result.device_id)
    fitting = group((each.result for each in judged if each.fits), lambda result: result.device_id)
    return [replace(sized[own[0].result_id], considered=considered[device_id]) for device_id, own in fitting.items()]
