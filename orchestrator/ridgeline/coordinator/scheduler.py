"""The coordinator's side of one machine: claim points, have the agent run them, store what came back."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa

from ridgeline.coordinator import calibrating, grouping, recording, rounds, searching, yardstick_rounds
from ridgeline.coordinator.assignment import Assignment, Change
from ridgeline.coordinator.kinds import carry_out
from ridgeline.coordinator.link import AgentClient, AgentLost, Link
from ridgeline.records import Machine
from ridgeline.storage.model_store import ModelStore
from ridgeline.sweeps.fairness import FairShare
from ridgeline.sweeps.spec import SweepSpec
from ridgeline.sweeps.stopping import StoppingRule
from ridgeline_db import inventory, queue
from ridgeline_db.database import OUTAGES, Database, first_line

# How long to wait before trying a database that is down again.
RETRY_S = 2
Value = TypeVar("Value")
log = logging.getLogger("ridgeline")


def persist(database: Database, change: Callable[[sa.Connection], Value]) -> Value:
    """One transaction, tried until the database is back. A finished trial waits here rather than be lost."""
    complained = False
    while True:
        try:
            with database.write() as connection:
                return change(connection)
        except OUTAGES as error:
            if not complained:
                log.warning("Waiting for the database: %s", first_line(getattr(error, "orig", error)))
            complained = True
            time.sleep(RETRY_S)


class Scheduler:
    """Feeds one machine from the queue. `sweep` is the row of the sweep that it is working on, if any."""

    def __init__(self, database: Database, model_store: ModelStore, machine: Machine, link: Link) -> None:
        self._database = database
        self._model_store = model_store
        self._machine = machine
        self._agent = AgentClient(link, model_store)
        self._share = FairShare()
        self.sweep: sa.RowMapping | None = None

    def step(self, only: str | None = None) -> bool:
        """Run this machine's next task, of the sweep `only` or else of whichever has its turn. False if none waits."""
        assignment = persist(self._database, lambda connection: self._claim(connection, only))
        sweep = self.sweep
        if assignment is None or sweep is None:
            return False
        start = time.monotonic()
        try:
            self._store(assignment, _carry_out_or_note_loss(assignment))
        finally:
            self.sweep = None
        self._share.charge(sweep["id"], sweep["owner"] or "", time.monotonic() - start)
        return True

    def _claim(self, connection: sa.Connection, only: str | None) -> Assignment | None:
        sweeps = queue.waiting_sweeps(connection, self._machine.id)
        waiting = {sweep["id"]: sweep for sweep in sweeps if only in (None, sweep["id"])}
        if not waiting:
            return None
        if only is None and inventory.is_paused(connection, self._machine.id):
            return None
        owners = {sweep_id: sweep["owner"] or "" for sweep_id, sweep in waiting.items()}
        self.sweep = waiting[self._share.next(owners)]
        claims = grouping.claim_next(connection, self._machine.id, self.sweep["id"])
        devices = {claim.point.device_id for claim in claims}
        ceilings = [row for device in devices for row in calibrating.roof(connection, device).rows]
        return Assignment(
            claims=claims,
            ceilings=ceilings,
            yardsticks_due=yardstick_rounds.points_due(connection, claims, ceilings),
            spec=self.sweep["spec"],
            machine=self._machine,
            agent=self._agent,
            model_store=self._model_store,
        )

    def _store(self, assignment: Assignment, change: Change) -> None:
        """A round ends and a search moves on in the same transaction, or the sweep could be taken for finished."""
        spec, point = assignment.spec, assignment.claims[0].point

        def change_and_advance(connection: sa.Connection) -> None:
            change(connection)
            if not point.probe:
                rule = None if spec.get("search") or spec["rounds"] else StoppingRule.of(spec)
                rounds.finish_round(connection, point.sweep_id, point.machine_id, rule)
            if spec.get("search"):
                searching.advance(connection, point.sweep_id, point.machine_id, SweepSpec(**spec))

        persist(self._database, change_and_advance)


def _carry_out_or_note_loss(assignment: Assignment) -> Change:
    try:
        return carry_out(assignment)
    except AgentLost as lost:
        why = str(lost)
    return lambda connection: recording.record_loss(connection, assignment.claims, why)
