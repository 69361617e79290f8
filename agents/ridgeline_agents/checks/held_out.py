"""Keeps the real samples that calibrate a model apart from those that check it."""

# Ranges change little after so many.
MOST_CALIBRATION_SAMPLES = 32
# The check takes the first samples, up to so many.
CHECKED_SAMPLES = 8


def _spread(count: int, wanted: int) -> list[int]:
    first = _first_unchecked(count)
    return [first + step * (count - first) // wanted for step in range(wanted)]


def _first_unchecked(count: int) -> int:
    """A lone sample must do for both."""
    return min(CHECKED_SAMPLES, count - count // 2, count - 1)


def calibration_samples(count: int) -> list[int]:
    """At most half of `count` samples, spread over those that the check does not take."""
    return _spread(count, max(min(count // 2, MOST_CALIBRATION_SAMPLES), 1))


def judging_samples(count: int) -> list[int]:
    """Those by which a search chooses layers. Samples that set no range come first, since only they can be clipped."""
    calibrating = calibration_samples(count)
    others = [number for number in range(_first_unchecked(count), count) if number not in calibrating]
    step = max(len(others) // MOST_CALIBRATION_SAMPLES, 1)
    return (others[::step] + calibrating)[:MOST_CALIBRATION_SAMPLES]
