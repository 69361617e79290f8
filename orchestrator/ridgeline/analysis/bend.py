"""Whether throughput stops growing with the batch, as far as the noise lets that be seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ridgeline.analysis.contention import was_disturbed
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.gap import gain
from ridgeline.analysis.knee import knee
from ridgeline.analysis.statistics import Estimate
from ridgeline.records import Result

# A curve is level only where the intervals rule out this gain from any larger batch.
MOST_LATER_GAIN = 1.25


class Shape(Enum):
    # It surely rose to the knee, and is level from there.
    KNEE = auto()
    # Its last step surely gained, and only the largest batch is near the best.
    RISING = auto()
    # It is level from the smallest batch on.
    LEVEL = auto()
    UNCLEAR = auto()


@dataclass(frozen=True, kw_only=True)
class Bend:
    shape: Shape
    # The smallest batch that comes near the best. It is a knee only if the shape says so.
    at: Result
    # Of that batch over the smallest. Where other work disturbed the curve, none is claimed.
    gain: Estimate
    # The most that the intervals allow any larger batch to gain over it. None if there is none, or no interval.
    most_later_gain: float | None = None


def _is_sure_gain(ratio: Estimate) -> bool:
    return ratio.low is not None and ratio.low > 1


def _most_later_gain(curve: Sequence[ResultDetails], place: int) -> float | None:
    highs = [gain(larger, curve[place]).high for larger in curve[place + 1 :]]
    return max(filter(None, highs)) if highs and all(highs) else None


def _shape(curve: Sequence[ResultDetails], place: int, most_later_gain: float | None) -> Shape:
    at = curve[place]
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
    if any(was_disturbed(details.result, details.trials) for details in curve):
        return Bend(shape=Shape.UNCLEAR, at=results[place], gain=Estimate(1.0))
    rise = gain(curve[place], curve[0]) if place else Estimate(1.0)
    later = _most_later_gain(curve, place)
    return Bend(shape=_shape(curve, place, later), at=results[place], gain=rise, most_later_gain=later)
