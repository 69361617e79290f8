"""Each call starts as soon as the last has ended."""

from __future__ import annotations

from ridgeline_agents.scenarios.scenario import Scenario, WarmSession
from ridgeline_agents.trial.timing import MIN_CALLS, Window, now, run_together

# Calls that take longer than this vary little, so fewer make a median.
SLOW_CALL_S, MIN_SLOW_CALLS = 0.2, 3


def drive(session: WarmSession) -> Window:
    min_calls = MIN_SLOW_CALLS if session.call_s > SLOW_CALL_S else MIN_CALLS
    return run_together(session.streams, session.window_s, min_calls, now)


SCENARIO = Scenario(
    title="a closed loop", axis=None, main_metric="samples_per_s", drive=drive, measures_capacity=True, takes_turns=True
)
