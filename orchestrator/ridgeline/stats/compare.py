"""Says which of several results is best, by how much, and whether the question is fair.

Where trials took turns, their slices are paired turn for turn, and each pair of processes is one sample.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ridgeline.core.metrics import COST, THROUGHPUT, Better, Metric, StopReason
from ridgeline.core.point_key import MEASURED
from ridgeline.core.records import Result, Trial
from ridgeline.stats.contention import allowance, trials_of, was_disturbed
from ridgeline.stats.statistics import Estimate, is_one_spell, paired_ratio, slices_range, student_t, unpaired_ratio
from ridgeline.stats.summary import figure_in, is_per_sample, slice_figure, span_s
from ridgeline_agents.protocol.enums import Status, TextEnum
from ridgeline_agents.protocol.measurements import Slice, clean_turns

# For normal noise, the standard deviation over the median absolute deviation, and a median's error over a mean's.
SIGMA_PER_MAD, MEDIAN_ERROR = 1.48, 1.25
# Two fresh processes of one model differ by at least about this, through the layout of their memory.
LEAST_PROCESS_NOISE = 0.002
# A slice whose ratio lies further out than this factor met an accident, and not a spell that could last.
MOST_DRIFT = 1.15
# Even in a spell that is steady throughout, the next may move work on other cores by this factor.
LEAST_DRIFT = 1.03
NORMAL_975 = 1.96
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

# With fewer shared rounds, pairing loses more than it gains.
MIN_PAIRS = 3
# The fewest shared groups that give an interval.
MIN_SLICED_PAIRS = 2
# Two results tie only if their ratio is known to lie within this factor of 1. A wider interval shows nothing.
TIE_WITHIN = 1.1
# A shared machine's speed drifts by up to this factor between sweeps, and no interval holds that.
DRIFT = 1.25
# With no interval, a result that has less than this share of the best's speed trails by more than one trial's noise.
WITHIN_ONE_TRIAL = 0.75


@dataclass(frozen=True)
class ProcessPair:
    """Two trials of one group: the logarithm of their ratio in each turn. `clean` says that both kept their cores."""

    logs: list[float]
    clean: bool

    @property
    def typical(self) -> float:
        return statistics.median(self.logs)

    @property
    def error(self) -> float:
        """The standard error of `typical`."""
        typical = self.typical
        deviation = statistics.median(abs(log - typical) for log in self.logs)
        return MEDIAN_ERROR * SIGMA_PER_MAD * deviation / math.sqrt(len(self.logs))


def pair_slices(tops: Sequence[Slice], bottoms: Sequence[Slice], figure: str) -> ProcessPair | None:
    """`figure` names a field of Slice. If no turn was clean for both, all count. None if either took no turns."""
    clean = sorted(set(clean_turns(tops)) & set(clean_turns(bottoms)))
    turns = clean or range(min(len(tops), len(bottoms)))
    logs = [math.log(getattr(tops[turn], figure) / getattr(bottoms[turn], figure)) for turn in turns]
    return ProcessPair(logs, clean=bool(clean)) if logs else None


def typical_log(pairs: Sequence[ProcessPair]) -> float:
    return statistics.median(pair.typical for pair in pairs)


def _noise_within(pairs: Sequence[ProcessPair]) -> float:
    """How far pairs of processes would differ at the least, judged by their slices."""
    return math.sqrt(statistics.fmean(pair.error**2 for pair in pairs) + LEAST_PROCESS_NOISE**2)


def variance(pairs: Sequence[ProcessPair]) -> float:
    """Of `typical_log`, roughly. It needs only one pair."""
    between = statistics.pvariance([pair.typical for pair in pairs])
    return (between + _noise_within(pairs) ** 2) / len(pairs)


def sliced_ratio(pairs: Sequence[ProcessPair], *, same_cores: bool, span_s: float) -> Estimate:
    """The ratio of two results, with an interval if they shared two groups or more.

    Taking turns cancels a machine's spells only for work on the `same_cores`. Other ratios move with the spells.
    """
    ratio = math.exp(typical_log(pairs))
    count = len(pairs)
    if count == 1:
        return Estimate(ratio)
    logs = [pair.typical for pair in pairs]
    # A few processes may agree by chance more closely than their slices allow.
    reach = max(student_t(count) * statistics.stdev(logs), NORMAL_975 * _noise_within(pairs)) / math.sqrt(count)
    centre = statistics.fmean(logs)
    found = Estimate(ratio, math.exp(centre - reach), math.exp(centre + reach)).holding(ratio)
    spells_cancel = same_cores and all(pair.clean for pair in pairs)
    if spells_cancel or not is_one_spell(span_s):
        return found
    low, high = slices_range([math.exp(log) for pair in pairs for log in pair.logs])
    found = found.holding(max(low, ratio / MOST_DRIFT), min(high, ratio * MOST_DRIFT))
    return found if same_cores else found.holding(ratio / LEAST_DRIFT, ratio * LEAST_DRIFT)


# Ranking


class Rank(TextEnum):
    """Against the best. It is unknown when there is no interval, or one too wide to tell a tie from a loss."""

    BEST = "best"
    TIE = "tie"
    SLOWER = "slower"
    UNKNOWN = "unknown"
    # Whatever its speed, it misses a limit or its load.
    MISSES = "misses"


@dataclass(frozen=True)
class Standing:
    """`speed` is relative to the best."""

    result: Result
    speed: Estimate
    rank: Rank

    @property
    def is_unsettled(self) -> bool:
        """It may be as fast as the best, or faster."""
        if self.rank != Rank.UNKNOWN:
            return False
        return self.speed.high is not None or self.speed.value >= WITHIN_ONE_TRIAL


def group(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def speed(result: Result, by: Metric) -> Estimate | None:
    """The figure, or its inverse where lower is better, so that higher is always better."""
    value = by.of(result)
    if not value:
        return None
    figure = Estimate(value, *by.interval_of(result))
    return figure if by.better == Better.HIGHER else figure.inverse


def _speeds_by_round(result: Result, trials: Sequence[Trial], by: Metric) -> dict[int, float]:
    speeds = {}
    for trial in trials_of(result, trials):
        if value := figure_in(trial, by, result.batch or 1):
            speeds[trial.round] = value if by.better == Better.HIGHER else 1 / value
    return speeds


def _on_the_same_cores(result: Result, base: Result) -> bool:
    return (result.device_id, result.threads) == (base.device_id, base.threads)


def _shared_turns(result: Result, base: Result, trials: Sequence[Trial], by: Metric) -> list[ProcessPair]:
    """Only the pairs that kept their cores, if those are enough. Empty if even all are too few."""
    figure, tops, bottoms = slice_figure(by), trials_of(result, trials), trials_of(base, trials)
    if not figure:
        return []
    in_group = {trial.group_id: trial.slices for trial in bottoms if trial.slices}
    pairs = [pair for top in tops if (pair := pair_slices(top.slices or (), in_group.get(top.group_id, ()), figure))]
    # Two pairs give a wide interval, which is still the best there is if either result has no more trials.
    enough = max(MIN_SLICED_PAIRS, min(MIN_PAIRS, len(tops), len(bottoms)))
    clean = [pair for pair in pairs if pair.clean]
    return next((chosen for chosen in (clean, pairs) if len(chosen) >= enough), [])


def _by_slices(result: Result, base: Result, trials: Sequence[Trial], by: Metric) -> Estimate | None:
    pairs = _shared_turns(result, base, trials, by)
    if not pairs:
        return None
    spans_s = [span_s(trials_of(side, trials)) for side in (result, base)]
    ratio = sliced_ratio(pairs, same_cores=_on_the_same_cores(result, base), span_s=min(spans_s))
    if is_per_sample(by):
        ratio = ratio.times((result.batch or 1) / (base.batch or 1))
    return ratio if by.better == Better.HIGHER else ratio.inverse


def that_took_turns(results: Iterable[Result], trials: Sequence[Trial]) -> list[Result]:
    sliced_ids = {trial.result_id for trial in trials if trial.slices}
    return [result for result in results if result.result_id in sliced_ids]


def is_paired_by_slices(result: Result, base: Result, trials: Sequence[Trial], by: Metric) -> bool:
    """Whether the two took turns often enough for their ratio to rest on that."""
    return bool(_shared_turns(result, base, trials, by))


def _by_rounds(result: Result, base: Result, trials: Sequence[Trial], by: Metric) -> Estimate | None:
    tops, bottoms = _speeds_by_round(result, trials, by), _speeds_by_round(base, trials, by)
    shared_rounds = tops.keys() & bottoms.keys()
    interleaved = result.sweep_id == base.sweep_id and result.machine == base.machine
    in_search = StopReason.SEARCH in (result.stopped, base.stopped)  # whose points have their rounds at any time
    if not interleaved or in_search or len(shared_rounds) < MIN_PAIRS:
        return None
    by_time = sorted((trial.measured_at, trial.round) for side in (result, base) for trial in trials_of(side, trials))
    if any(earlier > later for (_, earlier), (_, later) in itertools.pairwise(by_time)):
        return None  # one was resumed, and so had its rounds after the other
    return paired_ratio([tops[n] for n in shared_rounds], [bottoms[n] for n in shared_rounds])


def speed_ratio(result: Result, base: Result, trials: Sequence[Trial], by: Metric) -> Estimate:
    """How many times as fast as `base`. Paired by slices where the two took turns, or else by rounds if they can be."""
    top, bottom = speed(result, by), speed(base, by)
    assert top and bottom
    if by == COST:  # prices are exact, so it is as sure as the ratio of throughputs
        of_throughput = speed_ratio(result, base, trials, THROUGHPUT)
        return of_throughput.times(top.value / bottom.value / of_throughput.value)
    paired = _by_slices(result, base, trials, by) or _by_rounds(result, base, trials, by)
    if paired is None:
        return unpaired_ratio(top, bottom)
    # The ratio shown is that of the two figures shown, which levelling has brought into line with the slices.
    ratio = top.value / bottom.value
    return replace(paired.holding(ratio), value=ratio)


def quiet_ratio(result: Result, base: Result, trials: Sequence[Trial], by: Metric) -> Estimate:
    """As `speed_ratio`, with an interval that also allows for other work. More rounds do not narrow that part."""
    ratio = speed_ratio(result, base, trials, by)
    if not ratio.low or not ratio.high or not (was_disturbed(result, trials) or was_disturbed(base, trials)):
        return ratio
    pairs = _shared_turns(result, base, trials, THROUGHPUT if by == COST else by)
    side_by_side = bool(pairs) and all(pair.clean for pair in pairs) and _on_the_same_cores(result, base)
    low = ratio.low / allowance(base, result, trials, side_by_side=side_by_side)
    high = ratio.high * allowance(result, base, trials, side_by_side=side_by_side)
    return ratio.holding(low, high)


def fastest_first(results: Iterable[Result], by: Metric) -> list[Result]:
    """Only results that are `ok`, and have the figure, take part."""
    timed = [result for result in results if result.status == Status.OK and by.of(result)]
    return sorted(timed, key=lambda result: by.of(result) or 0, reverse=by.better == Better.HIGHER)


def may_have_drifted(first: Result, second: Result) -> bool:
    """Ridgeline measured the two on one machine, but in separate sweeps."""
    both_measured = first.source == second.source == MEASURED
    return both_measured and first.machine == second.machine and first.sweep_id != second.sweep_id


def rank_against(result: Result, best: Result, ratio: Estimate) -> Rank:
    """`ratio` is the result's speed over the best's."""
    if ratio.low is None or ratio.high is None:
        return Rank.UNKNOWN
    if may_have_drifted(result, best):
        return Rank.SLOWER if ratio.high * DRIFT < 1 else Rank.UNKNOWN
    if not ratio.covers(1):
        return Rank.SLOWER
    is_narrow = ratio.low >= 1 / TIE_WITHIN and ratio.high <= TIE_WITHIN
    return Rank.TIE if is_narrow else Rank.UNKNOWN


def rank(results: Iterable[Result], trials: Sequence[Trial], by: Metric) -> list[Standing]:
    ordered = fastest_first(results, by)
    if not ordered:
        return []
    best, *others = ordered
    by_result = group(trials, lambda trial: trial.result_id)
    standings = [Standing(best, Estimate(1.0), Rank.BEST)]
    for result in others:
        both = by_result.get(result.result_id, []) + by_result.get(best.result_id, [])
        ratio = quiet_ratio(result, best, both, by)
        standings.append(Standing(result, ratio, rank_against(result, best, ratio)))
    return standings


def hardware_ratio(result: Result, base: Result) -> float | None:
    """How many times the throughput of `base` the two devices' ceilings alone would give."""
    if not (result.ceiling_share and base.ceiling_share and result.samples_per_s and base.samples_per_s):
        return None
    return (result.samples_per_s / result.ceiling_share) / (base.samples_per_s / base.ceiling_share)
