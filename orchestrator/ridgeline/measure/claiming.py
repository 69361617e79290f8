"""Chooses what a machine measures next, and reads all that measuring and recording it will need."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from ridgeline.core.records import CeilingRow, Machine
from ridgeline.predict.predictor import Predictor
from ridgeline.stats.roofline import Roof
from ridgeline.stats.rounds import StoppingRule
from ridgeline.storage import queue
from ridgeline.storage.lookup import StoredSweep
from ridgeline.storage.measurements import current_ceilings, samples_of
from ridgeline.storage.queue import Claim, QueuedPoint
from ridgeline_agents.protocol.enums import CeilingKind
from ridgeline_agents.scenarios import scenario_of

# With more, the turns of two members would lie too far apart to see one machine.
MOST_MEMBERS = 16
# So many points are looked at, which is enough to divide the last of a round into groups of like size.
LOOKED_AT = 4 * MOST_MEMBERS


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """One task for one machine: a group of trials that take turns, or one other trial, or one probe."""

    sweep: StoredSweep
    machine: Machine
    claims: Sequence[Claim]
    # The machine's other points in this sweep. None if the round cannot end with this task.
    others: Sequence[QueuedPoint] | None
    has_other_machines: bool
    # The current ones of all those points' devices.
    ceilings: Sequence[CeilingRow]
    # By the id of each device that has a point in its first round.
    predictors: Mapping[str, Predictor]

    @property
    def is_probe(self) -> bool:
        return any(claim.point.probe for claim in self.claims)


def _least_served(served: dict[str, float], waiting: Sequence[str], known: Sequence[str]) -> str:
    """A newcomer starts level with the least served, so that it neither waits nor is owed the past."""
    for gone in served.keys() - set(known):
        del served[gone]
    level = min((served[name] for name in waiting if name in served), default=0.0)
    return min(waiting, key=lambda name: served.setdefault(name, level))


class FairShare:
    """Shares a machine's time equally between people, and each person's share between their sweeps."""

    def __init__(self) -> None:
        self._owners: dict[str, float] = {}
        self._sweeps: dict[str, float] = {}

    def next(self, owners: Mapping[str, str]) -> str:
        """Whose turn it is, given each waiting sweep's owner."""
        people = list(owners.values())
        owner = _least_served(self._owners, people, people)
        return _least_served(self._sweeps, [sweep for sweep in owners if owners[sweep] == owner], list(owners))

    def charge(self, sweep: str, owner: str, seconds: float) -> None:
        self._owners[owner] += seconds
        self._sweeps[sweep] += seconds


def takes_turns(point: QueuedPoint) -> bool:
    """Whether it is a trial that can be cut into slices."""
    return not point.probe and scenario_of(point.settings).takes_turns


def _with_company(first: QueuedPoint, others: Sequence[QueuedPoint]) -> list[QueuedPoint]:
    """A search opens its points for different rounds. Any other point waits for the end of the round before."""
    members = [first, *(point for point in others if point.wanted or point.rounds == first.rounds)]
    group_count = math.ceil(len(members) / MOST_MEMBERS)
    return members[: math.ceil(len(members) / group_count)]


def _in_order_of_turns(members: Sequence[QueuedPoint]) -> list[QueuedPoint]:
    """Those on the same cores follow each other, since their ratios can be the surest. The rest is left to chance.

    Every other round goes backwards, so that no point is always the last to load, with the least memory to reuse.
    """
    shuffled = random.sample(members, len(members))
    backwards = members[0].rounds % 2 == 1
    return sorted(shuffled, key=lambda point: (point.device_id, point.settings.get("threads") or 0), reverse=backwards)


def claim_next(connection: sa.Connection, sweep: StoredSweep, machine: Machine) -> Assignment:
    """The sweep has an open point there. One that crashed or lost its agent runs alone, lest it take others with it."""
    waiting = queue.open_points(connection, sweep.id, machine.id, LOOKED_AT)
    setbacks = queue.setbacks(connection, waiting)

    def can_share(point: QueuedPoint) -> bool:
        return takes_turns(point) and all(failed_round <= point.rounds for failed_round, _ in setbacks[point.id])

    first, *rest = waiting
    members = _in_order_of_turns(_with_company(first, list(filter(can_share, rest)))) if can_share(first) else [first]
    return assignment_for(connection, sweep, machine, queue.claim(connection, members, setbacks), waiting)


def rule_at_end_of_round(sweep: StoredSweep) -> StoppingRule | None:
    """None where the rounds are fixed, or a search gives them out."""
    return None if sweep.spec.get("search") or sweep.spec["rounds"] else StoppingRule.of(sweep.spec)


def _may_end_round(sweep: StoredSweep, claims: Sequence[Claim], waiting: Sequence[QueuedPoint]) -> bool:
    """Reading every point for every task would make a large sweep slow."""
    if any(claim.point.probe for claim in claims):
        return False
    claimed = {claim.point.id for claim in claims}
    rounds_of_others = [point.rounds for point in waiting if point.id not in claimed]
    if not rounds_of_others:
        return True
    this_round = max((claim.round for claim in claims), default=1)
    return rule_at_end_of_round(sweep) is not None and min(rounds_of_others) >= this_round


def predictor_of(connection: sa.Connection, device: str, ceilings: Sequence[CeilingRow]) -> Predictor:
    """Samples are of no use until the layers have been probed, and are not read."""
    own = Roof(ceilings, device)
    return Predictor(own, samples_of(connection, device) if own.of(CeilingKind.LAYERS) else [], with_ranges=False)


def assignment_for(
    connection: sa.Connection,
    sweep: StoredSweep,
    machine: Machine,
    claims: Sequence[Claim],
    waiting: Sequence[QueuedPoint],
) -> Assignment:
    """`waiting` has the first of the open points there: more than were claimed, if there are more."""
    may_end_round = _may_end_round(sweep, claims, waiting)
    others = queue.others(connection, sweep.id, machine.id, claims) if may_end_round else None
    points = [*(claim.point for claim in claims), *(others or ())]
    ceilings = current_ceilings(connection, *{point.device_id for point in points})
    beginning = {claim.point.device_id for claim in claims if not claim.examination and not claim.point.probe}
    return Assignment(
        sweep=sweep,
        machine=machine,
        claims=claims,
        others=others,
        has_other_machines=may_end_round and queue.has_other_machines(connection, sweep.id, machine.id),
        ceilings=ceilings,
        predictors={device: predictor_of(connection, device, ceilings) for device in beginning},
    )
