"""Intervals, ratios and change points. The sample is always one value a trial, never the calls within one."""

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Student's t at 97.5%, by sample size. From six on, a median's interval needs no distribution.
T_975 = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776}
# The chance that we accept of a percentile having too few calls above it, as in MLPerf's LoadGen.
PERCENTILE_RISK = 0.01
# A shared machine is fast or slow for periods of about this long, so trials closer together count as one.
SPEED_PERIOD_S = 3.0
# Six independent trials are the fewest whose range is a 95% interval. Any within less may all have met one spell.
LONGEST_SPELL_S = 5 * SPEED_PERIOD_S
# The share of slices, at each end, that are taken for accidents and not for another speed of the machine.
STRAY_SLICES = 0.05

# A smaller step is no news, however sure. It is the default threshold of `check`.
LEAST_STEP = 1.07
# A step must be this many times its standard error. Many places are tried, so the usual two would often mislead.
LEAST_DEVIATIONS = 3.5
# The standard deviation of a logarithm: of a time with no interval, and the least that any has from sweep to sweep.
ONE_TRIAL_NOISE, LEAST_NOISE = 0.1, 0.02
# A 95% interval is about this many standard deviations wide.
DEVIATIONS_IN_INTERVAL = 4
# With fewer times, their differences cannot show the noise apart from the steps.
FEWEST_TO_SHOW_NOISE = 6
# For normal noise, the median size of the difference of two values, in standard deviations.
TYPICAL_DIFFERENCE = 0.954


@dataclass(frozen=True)
class Estimate:
    """A positive value and its 95% interval, which one trial cannot give."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def half_width(self) -> float | None:
        """As a share of the value."""
        return None if self.low is None or self.high is None else (self.high - self.low) / 2 / self.value

    def covers(self, value: float) -> bool | None:
        return None if self.low is None or self.high is None else self.low <= value <= self.high

    def holding(self, *values: float) -> "Estimate":
        """With its interval, if it has one, widened to hold these."""
        if self.low is None or self.high is None:
            return self
        return Estimate(self.value, min(self.low, *values), max(self.high, *values))

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.low and self.low * factor, self.high and self.high * factor)

    @property
    def inverse(self) -> "Estimate":
        if self.low and self.high:
            return Estimate(1 / self.value, 1 / self.high, 1 / self.low)
        return Estimate(1 / self.value)


def student_t(count: int) -> float:
    """At 97.5%, for a sample of this size. Past the table, the series is right to one part in a thousand."""
    freedom = count - 1
    return T_975.get(count, 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3)


def is_one_spell(span_s: float) -> bool:
    return span_s < LONGEST_SPELL_S


def slices_range(values: Sequence[float]) -> tuple[float, float]:
    """The speeds that the machine showed for a moment, any of which it may keep in its next spell."""
    ordered = sorted(values)
    strays = int(STRAY_SLICES * len(ordered))
    return ordered[strays], ordered[-1 - strays]


def _droppable(count: int) -> int:
    """The most values that may be dropped from each end while the rest cover the median 95% of the time."""
    # Each value falls below the median with chance one half, so there are 2**count equally likely outcomes.
    allowed_misses = 2**count // 40  # 2.5% on each side
    dropped, misses_if_one_more = 0, 1 + count
    while misses_if_one_more <= allowed_misses:
        dropped += 1
        misses_if_one_more += math.comb(count, dropped + 1)
    return dropped


def estimate(values: Sequence[float], span_s: float = math.inf) -> Estimate:
    """The median, with an interval for the median of all such trials. `span_s` is from the first to the last."""
    ordered = sorted(values)
    median, count = statistics.median(ordered), len(ordered)
    if count == 1:
        return Estimate(median)
    if count in T_975:
        logs = [math.log(value) for value in ordered]
        centre = statistics.fmean(logs)
        reach = T_975[count] * statistics.stdev(logs) / math.sqrt(count)
        low, high = math.exp(centre - reach), math.exp(centre + reach)
        return Estimate(median, min(low, ordered[0]), max(high, ordered[-1]))
    independent = int(min(count, 1 + span_s / SPEED_PERIOD_S))
    dropped = _droppable(independent) * count // independent
    return Estimate(median, ordered[dropped], ordered[-1 - dropped])


def paired_ratio(tops: Sequence[float], bottoms: Sequence[float]) -> Estimate:
    """From trials of the same rounds, so that drift which both saw cancels."""
    return estimate([top / bottom for top, bottom in zip(tops, bottoms, strict=True)])


def unpaired_ratio(top: Estimate, bottom: Estimate) -> Estimate:
    """From two independent intervals, whose reaches add in quadrature on the log scale."""
    ratio = top.value / bottom.value
    if not (top.low and top.high and bottom.low and bottom.high):
        return Estimate(ratio)
    down = math.hypot(math.log(top.value / top.low), math.log(bottom.high / bottom.value))
    up = math.hypot(math.log(top.high / top.value), math.log(bottom.value / bottom.low))
    return Estimate(ratio, ratio * math.exp(-down), ratio * math.exp(up))


def passes_tail(late: int, count: int, rank: float) -> bool:
    """Whether a system that only just met the limit would have so few late samples less than once in a hundred."""
    late_share = 1 - rank / 100
    if late >= count * late_share:
        return False

    def chance_of(exactly: int) -> float:
        ways = math.lgamma(count + 1) - math.lgamma(exactly + 1) - math.lgamma(count - exactly + 1)
        return math.exp(ways + exactly * math.log(late_share) + (count - exactly) * math.log1p(-late_share))

    return sum(map(chance_of, range(late + 1))) < PERCENTILE_RISK


def samples_to_pass(late: int, rank: float) -> int:
    """MLPerf's rule: the fewest samples among which so few late ones show that the percentile meets its limit."""
    plenty = math.ceil(10 * (late + 1) / (1 - rank / 100))
    return bisect.bisect_left(range(plenty), True, key=lambda count: passes_tail(late, count, rank))


def percentile(ordered: Sequence[float], rank: float) -> float | None:
    """By nearest rank. None unless two calls are all but sure to lie above it: 64 for p90, 662 for p99."""
    return ordered[math.ceil(len(ordered) * rank / 100) - 1] if passes_tail(1, len(ordered), rank) else None


def paired_drop(lost: int, gained: int, count: int) -> tuple[float, float, float]:
    """The fall in accuracy and its 95% interval, by Bonett and Price. Only the answers that changed bear on it."""
    lost_share, gained_share = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    centre = lost_share - gained_share
    reach = 1.96 * math.sqrt((lost_share + gained_share - centre**2) / (count + 2))
    drop = (lost - gained) / count
    return drop, min(drop, max(centre - reach, -1.0)), max(drop, min(centre + reach, 1.0))


@dataclass(frozen=True)
class Shift:
    """`position` is that of the first time at the new level, and `ratio` is the new level over the old."""

    position: int
    ratio: float


def _own_noise(time: Estimate) -> float:
    if not time.low or not time.high:
        return ONE_TRIAL_NOISE
    return math.log(time.high / time.low) / DEVIATIONS_IN_INTERVAL


def find_steps(times: Sequence[Estimate]) -> list[Shift]:
    """Where a series of times steps to a new level.

    Each time starts as a level of its own. Neighbouring levels merge, the closest first, until all differ surely.
    """
    logs = [math.log(time.value) for time in times]
    drift = LEAST_NOISE
    if len(logs) >= FEWEST_TO_SHOW_NOISE:  # an interval does not hold the machine's drift, but a long series shows it
        typical = statistics.median(abs(later - earlier) for earlier, later in itertools.pairwise(logs))
        drift = max(drift, typical / TYPICAL_DIFFERENCE)
    weights = [1 / max(_own_noise(time), drift) ** 2 for time in times]  # so one noisy sweep cannot hide a step

    def height(level: range) -> float:
        return statistics.fmean(logs[level.start : level.stop], weights[level.start : level.stop])

    def rise(before: range, after: range) -> float:
        return height(after) - height(before)

    def sureness(before: range, after: range) -> float:
        """Under 1 for a step that is too small, or within the noise."""
        variance = sum(1 / sum(weights[level.start : level.stop]) for level in (before, after))
        return abs(rise(before, after)) / max(LEAST_DEVIATIONS * math.sqrt(variance), math.log(LEAST_STEP))

    levels = [range(position, position + 1) for position in range(len(times))]
    scores = [sureness(*pair) for pair in itertools.pairwise(levels)]
    while scores and min(scores) < 1:
        weakest = scores.index(min(scores))
        levels[weakest : weakest + 2] = [range(levels[weakest].start, levels[weakest + 1].stop)]
        del scores[weakest]
        for boundary in (weakest - 1, weakest):
            if 0 <= boundary < len(scores):
                scores[boundary] = sureness(levels[boundary], levels[boundary + 1])
    return [Shift(after.start, math.exp(rise(before, after))) for before, after in itertools.pairwise(levels)]
