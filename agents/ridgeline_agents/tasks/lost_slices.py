"""Leaves out of a trial's figures the slices that lost a core to other work."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from ridgeline_agents.protocol.measurements import Slice, Timing, counted_turns

# The load counters show this much on a machine where nothing else runs.
QUIET_CORES = 0.15
# On such a machine, accidents disturb no more than this share of the slices.
MOST_ACCIDENTS = 0.25


def believed(slices: Sequence[Slice], other_load: float) -> list[Slice]:
    """A process that waits again and again on a quiet machine waits for its own threads. That time is its own."""
    disturbed = [timed for timed in slices if timed.disturbed]
    if other_load < QUIET_CORES and len(disturbed) > MOST_ACCIDENTS * len(slices):
        return [replace(timed, disturbed=False) for timed in slices]
    return list(slices)


def without_lost_slices(timing: Timing, calls_by_turn: Sequence[int], other_load: float) -> Timing:
    """`timing` has the calls of all its slices, one slice after another."""
    slices = believed(timing.slices, other_load)
    turns = counted_turns(slices)
    starts = [0, *itertools.accumulate(calls_by_turn)]
    times_ms = [time_ms for turn in turns for time_ms in timing.times_ms[starts[turn] : starts[turn + 1]]]
    duration_s = sum(calls_by_turn[turn] / slices[turn].calls_per_s for turn in turns)
    return replace(timing, slices=slices, times_ms=times_ms, calls_per_s=len(times_ms) / duration_s)
