"""A metric's values as text."""

from ridgeline.metrics import Format, Metric
from ridgeline.text import number

MISSING = "-"
# A smaller error is written with an exponent.
TINY_ERROR = 0.001


def interval(low: float | None, high: float | None, digits: int = 3) -> str:
    if low is None:
        return MISSING
    return f"{number(low, digits)}-{number(high, digits)}"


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
