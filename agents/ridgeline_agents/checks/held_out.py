"""Keeps the real samples that calibrate a model apart from those that check it."""

# Ranges change little after so many.
MOST_CALIBRATION_SAMPLES = 32
# The check takes the first samples, up to so many.
CHECKED_SAMPLES = 8


def calibration_samples(count: int) -> list[int]:
    """At most half of `count` samples, spread over those that the check does not take. A lone one must do for both."""
    if count == 1:
        return [0]
    wanted = min(count // 2, MOST_CALIBRATION_SAMPLES)
    first = min(CHECKED_SAMPLES, count - wanted)
    return [first + step * (count - first) // wanted for step in range(wanted)]
