"""Decides when a point has had enough rounds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ridgeline.analysis.statistics import SPEED_PERIOD_S, estimate
from ridgeline.metrics import StopReason

# Fewer trials give an interval too wide to use, and a spread too uncertain to stop on.
MIN_ROUNDS = 5
MAX_ROUNDS = 30
# The half-width at which more rounds stop being worth their time.
TIGHT = 0.02
# Trials must stretch over this many budgets. Five in one fast period agree closely, and are all wrong.
SPAN_BUDGETS = 5
# The most that is waited for on that account: six independent trials are the fewest whose range is a 95% interval.
MAX_SPAN_S = 5 * SPEED_PERIOD_S


@dataclass(frozen=True)
class StoppingRule:
    """Exactly `rounds` if given. Otherwise until the interval is tight, or the point has used `budget_s`."""

    rounds: int | None
    budget_s: float

    @classmethod
    def of(cls, spec: Mapping[str, Any]) -> Self:
        return cls(spec["rounds"], spec["budget"])

    @property
    def least(self) -> int:
        return self.rounds or MIN_ROUNDS

    @property
    def least_span_s(self) -> float:
        return min(SPAN_BUDGETS * self.budget_s, MAX_SPAN_S)

    def verdict(self, medians_ms: Sequence[float], spent_s: float, span_s: float) -> StopReason | None:
        """Why to stop, or None to go on. `span_s` is from the first trial to the last."""
        if len(medians_ms) < self.least:
            return None
        if self.rounds:
            return StopReason.ROUNDS
        if span_s < self.least_span_s and len(medians_ms) < MAX_ROUNDS:
            return None
        if (estimate(medians_ms, span_s).half_width or 0) <= TIGHT:
            return StopReason.TIGHT
        if spent_s >= self.budget_s or len(medians_ms) >= MAX_ROUNDS:
            return StopReason.BUDGET
        return None

    def left_s(self, rounds: int, spent_s: float, span_s: float = math.inf) -> float:
        """This point's time still needed, if the interval never becomes tight."""
        trial_s = spent_s / rounds
        owed_s = max(self.least - rounds, 1) * trial_s
        if self.rounds:
            return owed_s
        spreading_s = (self.least_span_s / span_s - 1) * (spent_s - trial_s) if span_s else 0
        wanted_s = max(self.budget_s - spent_s, spreading_s)
        allowed_s = (MAX_ROUNDS - rounds) * trial_s
        return max(owed_s, min(wanted_s, allowed_s))
