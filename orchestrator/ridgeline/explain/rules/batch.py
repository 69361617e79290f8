"""Batches: the padding in one, what a larger one gains, and which limit allows or prevents that."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ridgeline.core.records import Result
from ridgeline.explain.engine import about_pair, about_result, eased_by, found_among, holding_back, settled_throughput
from ridgeline.explain.findings import UNEXPLAINED, Advice, Cause, Fact, Finding, Impact, Kind, Proposal, Severity, Step
from ridgeline.explain.pair import LITTLE_EFFECT, Pair, Series, speed_score
from ridgeline.explain.rules.limits import COMPUTE_BOUND, MOVING_BYTES, UNDERFILLED
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import ResultDetails
from ridgeline.stats.gap import capacity_of, gain
from ridgeline.stats.statistics import Estimate
from ridgeline_agents.protocol.enums import Feeding, TextEnum

# Work that is done on padding

PADDING = Cause("padding")
# Less than this share costs less than grouping requests would be worth.
NOTABLE_PADDING = 0.2

PADDED = Fact(
    "{{ '%.0f' | format(100 * padding_share) }}% of the input at batch {{ batch }} is padding, since "
    "{% if to_longest %}each call is as long as its longest request{% else %}the size is fixed{% endif %}.",
    evidence=["padding_share"],
)
GROUP_BY_SIZE = Advice(
    "Batch requests of like size together: try --requests sorted.", Proposal(Step.TRY, "requests", Feeding.SORTED)
)
RUN_AT_OWN_SIZE = Advice(
    "Let each request run at its own size: leave out --dim, or export the model with that size free."
)


@about_result(rests_on=Evidence.STRUCTURE)
def padding(details: ResultDetails) -> Finding | None:
    share, batch = details.result.padding_share or 0, details.result.batch or 1
    if share < NOTABLE_PADDING:
        return None
    to_longest = bool(details.result.shape_count) and batch > 1
    fact = PADDED.of(padding_share=share, batch=batch, to_longest=to_longest)
    remedy = GROUP_BY_SIZE if to_longest else RUN_AT_OWN_SIZE
    return Finding(PADDING, [fact], [remedy], Impact(Severity.FAULT, share=share))


# What throughput does as the batch grows, as far as noise lets that be seen

# A curve is level only where the intervals rule out this gain from any larger batch.
MOST_LATER_GAIN = 1.25
# The knee is the smallest batch that reaches this share of the best throughput.
KNEE = 0.9


def knee(curve: Sequence[Result]) -> Result:
    """Of results that differ only in batch."""
    best = max(map(speed_score, curve))
    near_best = [result for result in curve if speed_score(result) >= KNEE * best]
    return min(near_best, key=lambda result: result.batch or 0)


class Shape(TextEnum):
    # It surely rose to the knee, and is level from there.
    KNEE = "knee"
    # Its last step surely gained, and only the largest batch is near the best.
    RISING = "rising"
    # It is level from the smallest batch on.
    LEVEL = "level"
    # From its best, which may be the smallest batch, it surely falls and stays down.
    FALLS = "falls"
    # It surely falls, and a larger batch recovers.
    DIPS = "dips"
    UNCLEAR = "unclear"


@dataclass(frozen=True, kw_only=True)
class Fall:
    """The batch `low` keeps only a share of the throughput of the smaller batch `high`."""

    high: Result
    low: Result
    kept: Estimate


@dataclass(frozen=True, kw_only=True)
class Bend:
    shape: Shape
    # The smallest batch that comes near the best. It is a knee only if the shape says so.
    at: Result
    # Of that batch over the smallest. Where other work spoilt the curve, none is claimed.
    gain: Estimate
    # The most that the intervals allow any larger batch to gain over it. None if there is none, or no interval.
    most_later_gain: float | None = None
    # Of a curve that falls or dips.
    fall: Fall | None = None


def _is_sure_gain(ratio: Estimate) -> bool:
    return ratio.low is not None and ratio.low > 1


def is_sure_fall(ratio: Estimate) -> bool:
    """By more than a level curve may vary."""
    return ratio.value < KNEE and ratio.high is not None and ratio.high < 1


def _deepest_fall(curve: Sequence[ResultDetails], place: int) -> Fall | None:
    """From `place` on. None if the curve stays level."""
    pairs = itertools.combinations(curve[place:], 2)
    falls = [Fall(high=high.result, low=low.result, kept=gain(low, high)) for high, low in pairs]
    return min((fall for fall in falls if fall.kept.value < KNEE), key=lambda fall: fall.kept.value, default=None)


def _shape(curve: Sequence[ResultDetails], place: int, most_later_gain: float | None, fall: Fall | None) -> Shape:
    at = curve[place]
    if fall and not is_sure_fall(fall.kept):
        return Shape.UNCLEAR
    if fall:
        return Shape.FALLS if speed_score(curve[-1].result) < KNEE * speed_score(fall.high) else Shape.DIPS
    if at is curve[-1]:
        return Shape.RISING if _is_sure_gain(gain(at, curve[place - 1])) else Shape.UNCLEAR
    if most_later_gain is None or most_later_gain > MOST_LATER_GAIN:
        return Shape.UNCLEAR
    if place == 0:
        return Shape.LEVEL
    return Shape.KNEE if _is_sure_gain(gain(at, curve[0])) else Shape.UNCLEAR


def bend_of(curve: Sequence[ResultDetails]) -> Bend:
    """Of two or more results that differ only in batch, the smallest first."""
    results = [details.result for details in curve]
    place = results.index(knee(results))
    if any(details.evidence == Evidence.STRUCTURE for details in curve):
        return Bend(shape=Shape.UNCLEAR, at=results[place], gain=Estimate(1.0))
    rise = gain(curve[place], curve[0]) if place else Estimate(1.0)
    highs = [gain(larger, curve[place]).high for larger in curve[place + 1 :]]
    later = max(filter(None, highs)) if highs and all(highs) else None
    fall = _deepest_fall(curve, place)
    shape = _shape(curve, place, later, fall)
    fall = fall if shape in (Shape.FALLS, Shape.DIPS) else None
    return Bend(shape=shape, at=results[place], gain=rise, most_later_gain=later, fall=fall)


# Two batches

# Which batch to use is a sweep's usual question, so an answer with a reason comes before any note.
ANSWERED = Impact(Severity.FAULT)

BATCH_GAIN = Fact("Batch {{ large }} gives {{ gain | times }} the {{ rate }} of batch {{ small }}.")
GAIN_ALONG_A_CURVE = Fact(
    "Batch {{ large }} gives {{ gain | times }} the {{ rate }} of batch {{ small }}"
    "{% if shape == 'rising' %}, and it is still rising there"
    "{% elif shape == 'knee' %}, and the knee is at batch {{ knee }}{% endif %}."
    "{% if fall and (fall.high.batch, fall.low.batch) != (small, large) %} From batch {{ fall.high.batch }} it "
    "{{ shape }} to {{ fall.kept | times }} at batch {{ fall.low.batch }}.{% endif %}",
    evidence=["knee", "shape"],
)
SMALL_BATCH_UNDERFILLS = Fact("Batch {{ small }} leaves the device underfilled.")
USE_THE_LARGER = (
    "Use batch {{ proposal.value }} if "
    "{% if result.ttft_ms %}{{ result.ttft_ms | number }} ms to the first token, "
    "and {{ result.latency_ms | number }} to each next,"
    "{% elif result.latency_ms %}a latency of {{ result.latency_ms | number }} ms"
    "{% else %}its latency{% endif %} will do."
)
STAY_WITH_THE_SMALLER = "Stay with batch {{ proposal.value }}."


def _bend(series: Series | None) -> Bend | None:
    if not series or not all(map(capacity_of, series.results)):
        return None
    return bend_of([series.details_of(result) for result in series.results])


def _up_to_the_knee(series: Series) -> list[Pair]:
    smallest, at_knee = series.results[0], knee(series.results)
    pairs = series.ends() if at_knee is smallest else [series.pair(smallest, at_knee)]
    bend = _bend(series)
    if bend and bend.fall and pairs[0].is_open:  # which says nothing of the rest of the curve
        pairs.append(series.pair(bend.fall.high, bend.fall.low))
    return pairs


def _allows_the_gain(limit: Finding, pair: Pair) -> bool:
    """Arithmetic and the traffic of activations grow with the batch, so a gain beyond them has some other cause."""
    if limit.cause == COMPUTE_BOUND:
        return pair.base.ceiling_share * pair.gain.value <= 1
    return limit.experiment is None or limit.experiment.helps


def _gained(pair: Pair, fact: Fact) -> Finding:
    small, large = pair.values
    remedy = Advice(USE_THE_LARGER, Proposal(Step.USE, "batch", large)).of(result=pair.changed.result)
    limit = eased_by("batch", pair.base)
    if not limit or not _allows_the_gain(limit, pair):
        if pair.base.evidence < Evidence.TIMES:  # the limit that it eases may be among the findings that are withheld
            return pair.gain_from_easing(None, fact, remedy, ANSWERED)
        why = [] if pair.other_differences else [SMALL_BATCH_UNDERFILLS.of(small=small)]
        return pair.finding(UNDERFILLED, [fact, *why], remedy, ANSWERED, Kind.GAIN, borne_out=pair.surely_gained)
    # A gain may fit under the compute ceiling, but is no evidence for it.
    borne_out = pair.surely_gained and limit.cause != COMPUTE_BOUND
    finding = pair.explained_by(limit, fact, at_least=ANSWERED, borne_out=borne_out)
    return replace(finding, kind=Kind.GAIN, remedies=[remedy], experiment=None)


def _did_not_gain(pair: Pair, fact: Fact) -> Finding:
    added_padding = (pair.changed.result.padding_share or 0) - (pair.base.result.padding_share or 0)
    if added_padding >= NOTABLE_PADDING and (padded := padding.run(pair.changed)):
        return pair.explained_by(padded, fact, at_least=ANSWERED)
    stay = Advice(STAY_WITH_THE_SMALLER, Proposal(Step.USE, "batch", pair.values[0]))
    if is_sure_fall(pair.gain):
        # No limit of the smaller batch accounts for that, but the larger one's tensors may have outgrown a cache.
        if limit := found_among(MOVING_BYTES, pair.changed):
            return replace(pair.explained_by(limit, fact, at_least=ANSWERED), remedies=[stay], experiment=None)
        return pair.finding(UNEXPLAINED, [fact], stay, ANSWERED)
    if limit := holding_back("batch", pair.base):
        borne_out = pair.surely_did_not_gain and limit.cause == COMPUTE_BOUND
        return pair.explained_by(limit, fact, at_least=ANSWERED, borne_out=borne_out)
    return pair.finding(UNEXPLAINED, [fact], stay, LITTLE_EFFECT)


@about_pair("batch", needs=[settled_throughput], order_by=lambda result: result.batch or 0, pick=_up_to_the_knee)
def larger_batch(pair: Pair) -> Finding:
    (small, large), rate = pair.values, pair.rate_name
    if bend := _bend(pair.series):
        fact = GAIN_ALONG_A_CURVE.of(
            small=small, large=large, gain=pair.gain, rate=rate, knee=bend.at.batch, shape=bend.shape, fall=bend.fall
        )
    else:
        fact = BATCH_GAIN.of(small=small, large=large, gain=pair.gain, rate=rate)
    return _gained(pair, fact) if pair.gained else _did_not_gain(pair, fact)
