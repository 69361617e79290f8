"""Ceilings as they stood during a result's own slices, from the probe's case that took turns with it."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from ridgeline.metrics import AnySummary, Summary
from ridgeline.records import CeilingRow, Trial
from ridgeline_agents.protocol.enums import CeilingKind

# A trial's figures: what the device could have done at its ceiling in the time of one of the trial's calls.
PER_CALL = {CeilingKind.COMPUTE: "ceiling_gflop_per_call", CeilingKind.MEMORY: "ceiling_gb_per_call"}


def ceiling_beside(summary: Summary, trials: Sequence[Trial], kind: CeilingKind) -> float | None:
    """None if no yardstick of that kind ran, or it ran in another precision than the result turned out to."""
    if kind == CeilingKind.COMPUTE and summary.executed_precision not in (None, summary.precision):
        return None
    per_call = [value for trial in trials if (value := trial.figure(PER_CALL[kind]))]
    if not per_call or not summary.calls_per_s:
        return None
    return statistics.median(per_call) * summary.calls_per_s


def with_yardsticks(summary: AnySummary, trials: Sequence[Trial]) -> AnySummary:
    """With the ceilings that were measured beside it, and no others."""
    return replace(
        summary,
        ceiling_gflops=ceiling_beside(summary, trials, CeilingKind.COMPUTE),
        ceiling_gb_per_s=ceiling_beside(summary, trials, CeilingKind.MEMORY),
    )


def rescaled(row: CeilingRow, factor: float) -> CeilingRow:
    """The ceiling on a device that is `factor` times as fast."""
    curve = [point | {"value": point["value"] * factor} for point in row.curve or ()]
    return replace(row, value=row.value * factor, curve=curve or None)
