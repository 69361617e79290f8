"""Makes a model faster on each device, one step at a time. It is a search whose points are not known in advance.

When a machine has no open point, each of its devices moves on. A step's changes join the queue, held back, and
`search.climb` gives them their first trials. Those that may win then take turns with the best build, until a gain is
sure or given up. In the end the best build and the model as given are measured afresh, on the held-out samples.

All its state is the `Ladder` on each device's first point, so it resumes like any sweep.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from ridgeline.core.records import Machine
from ridgeline.decide.ladder import Ladder
from ridgeline.measure.optimizing import concluding, stepping
from ridgeline.measure.optimizing.points import DeviceSearch, Planner, Rounds
from ridgeline.stats.compare import group
from ridgeline.storage import queue
from ridgeline.storage.lookup import StoredSweep
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.protocol import codec

# The most of the time limit that is kept back for the last measurement.
MOST_KEPT_BACK = 0.3


def begin(connection: sa.Connection, first_ids: Sequence[str], refused: Sequence[str]) -> None:
    """Each is the model as given, on one device."""
    for first_id in first_ids:
        queue.save_ladder(connection, first_id, codec.to_data(Ladder(first_id=first_id, best_id=first_id)))
    queue.apply_search_step(connection, {first_id: 1 for first_id in first_ids if first_id not in refused}, {})


def _next_trials(on: DeviceSearch) -> Rounds:
    """Goes on until it needs a trial, or has ended."""
    wanted: Rounds = {}
    while not wanted and not on.ladder.chosen_id:
        if on.ladder.fresh_ids:
            wanted = concluding.conclude(on)
        elif on.ladder.open_rungs:
            wanted = stepping.judge_step(on)
        elif on.ladder.steps_taken < len(stepping.STEPS):
            stepping.take_step(on)
        else:
            wanted = concluding.begin(on)
    return wanted


def advance(connection: sa.Connection, store: ModelStore, sweep: StoredSweep, machine: Machine) -> None:
    """When the machine's open points have all ended, choose the next for each of its devices. They share its time."""
    points = queue.searched(connection, sweep.id, machine.id)
    by_device = group(points, lambda point: point["device_id"]).values()
    going_on = [own for own in by_device if not own[0]["ladder"]["chosen_id"]]
    if not going_on:
        return
    planner = Planner(sweep, store, machine)
    trials_s, probes_s = queue.seconds_used(connection, sweep.id, machine.id)
    trial_s = trials_s / max(sum(point["rounds"] for point in points), 1) or 1
    limit_s = planner.spec.time_limit
    left_s = (limit_s - trials_s - probes_s) / len(going_on)
    kept_back_s = min(concluding.TRIALS * trial_s, MOST_KEPT_BACK * limit_s / len(going_on))
    for own in going_on:
        on = DeviceSearch(connection, planner, own, left_s, spare_trials=(left_s - kept_back_s) / trial_s)
        queue.apply_search_step(connection, _next_trials(on), {})
        queue.save_ladder(connection, on.ladder.first_id, codec.to_data(on.ladder))
