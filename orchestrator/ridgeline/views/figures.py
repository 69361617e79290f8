"""A metric's values as text."""

import itertools

from ridgeline.core.metrics import COST, METRICS, THROUGHPUT, Format, Metric, Summary
from ridgeline.core.records import Result
from ridgeline.core.text import number
from ridgeline.stats.statistics import Estimate
from ridgeline.views.layout import layout_of
from ridgeline_agents.protocol.enums import Precision

MISSING = "-"
# A smaller error is written with an exponent.
TINY_ERROR = 0.001
# Two digits can move an end by 5%, which only an interval this many times as high as low can bear.
WIDE_INTERVAL = 1.5
# Two rounds on a busy machine can give ends that lie further apart than this, and say nothing.
USELESS_INTERVAL = 20


def interval(low: float | None, high: float | None, digits: int = 3) -> str:
    if low is None:
        return MISSING
    return f"{number(low, digits)}-{number(high, digits)}"


def _digits_needed(ratio: Estimate) -> int:
    """So that the rounded ends lie to either side of the value, and neither becomes 1."""
    rough_low, rough_high = (float(f"{end:.2g}") for end in (ratio.low, ratio.high))
    is_wide = rough_high > WIDE_INTERVAL * rough_low
    if is_wide and rough_low < ratio.value < rough_high and 1 not in (rough_low, rough_high):
        return 2
    ends = {ratio.low, ratio.high} - {1}
    return next(digits for digits in itertools.count(3) if all(float(f"{end:.{digits}g}") != 1 for end in ends))


def times(ratio: Estimate) -> str:
    """Such as `1.60x (1.2-2.1)`, or `1.01x (0.993-1.03)`."""
    if not (ratio.low and ratio.high):
        return f"{number(ratio.value)}x"
    digits = _digits_needed(ratio)
    return f"{number(ratio.value, max(digits, 3))}x ({interval(ratio.low, ratio.high, digits)})"


def error(value: float | None) -> str:
    if value is None:
        return MISSING
    if 0 < value < TINY_ERROR:
        return f"{value:.0e}".replace("e-0", "e-")
    return f"{value:.2g}"


def written(metric: Metric, value: float | None) -> str:
    """Without its unit."""
    if value is None:
        return MISSING
    match metric.format:
        case Format.NUMBER:
            return number(value)
        case Format.ROUGH:
            return number(value, 2)
        case Format.SHARE:
            return f"{value:.0%}"
        case Format.ERROR:
            return error(value)
        case Format.SCORE:
            return f"{value:.1%}" if value == 1 or value < 0.9995 else ">99.9%"
        case Format.POINTS:
            return f"{100 * value:z.2f}"
        case Format.COSINE:
            return f"{value:.4f}"


def interval_of(metric: Metric, result: Summary) -> tuple[float | None, float | None]:
    """A price is exact, so a cost is as sure as its throughput."""
    if metric != COST:
        return metric.interval_of(result)
    cost, rate, (slow, fast) = COST.of(result), result.samples_per_s, THROUGHPUT.interval_of(result)
    return (cost * rate / fast, cost * rate / slow) if cost and rate and slow and fast else (None, None)


def interval_note(metric: Metric, result: Summary) -> str:
    """Empty if it has no interval. Points may be negative, so a hyphen cannot join them."""
    low, high = interval_of(metric, result)
    if low is None or low == high:
        return ""
    if metric.format == Format.NUMBER and (high or 0) > USELESS_INTERVAL * low > 0:
        return "too noisy"
    return (" to " if metric.format == Format.POINTS else "-").join([written(metric, low), written(metric, high)])


def reference_of(result: Result) -> str:
    return layout_of(result.kind).reference


def _change_in_points(loss: Metric, result: Result) -> str:
    """Such as `-1.00 points from fp32 (-2.10 to +0.40)`. It has the sign of the score's own change."""
    sign = -100 if loss.name == "accuracy_drop" else 100
    low, high = interval_of(loss, result)
    ends = sorted(sign * end for end in (low, high) if end is not None and low != high)
    between = f" ({ends[0]:+z.2f} to {ends[1]:+z.2f})" if ends else ""
    return f"{sign * (loss.of(result) or 0):+z.2f} points from fp32{between}"


def quality(result: Result, against_fp32: bool = False) -> list[str]:
    """What real samples showed of its answers. That fp32 agrees with itself goes without saying."""
    said = []
    if result.accuracy is not None:
        said.append(f"accuracy {written(METRICS['accuracy'], result.accuracy)}")
    if result.word_error_rate is not None:
        said.append(f"word error rate {written(METRICS['word_error_rate'], result.word_error_rate)}")
    if result.precision == Precision.FP32 and not against_fp32:
        return said
    if result.kl_divergence is not None:
        tokens = "real text" if result.has_real_samples else "made-up tokens"
        agreement = written(METRICS["top1_agreement"], result.top1_agreement)
        against = f"with {reference_of(result)} on {tokens}"
        return [f"KL divergence {error(result.kl_divergence)} and {agreement} agreement {against}"]
    if result.accuracy_drop is not None or result.wer_rise is not None:
        loss = METRICS["accuracy_drop"] if result.wer_rise is None else METRICS["wer_rise"]
        said.append(_change_in_points(loss, result))
    elif result.scored_samples and result.top1_agreement is not None:
        said.append(f"{written(METRICS['top1_agreement'], result.top1_agreement)} agreement with fp32")
    if result.rank_agreement is not None:
        said.append(f"rank agreement {written(METRICS['rank_agreement'], result.rank_agreement)}")
    if result.cosine is not None:
        said.append(f"cosine {written(METRICS['cosine'], result.cosine)}")
    return said
