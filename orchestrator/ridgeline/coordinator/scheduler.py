"""The coordinator's side of one machine: claim a point, have the agent run it, store what came back."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa

from ridgeline.coordinator import recording, searching
from ridgeline.coordinator.assignments import Assignment, Change, carry_out
from ridgeline.coordinator.link import AgentClient, AgentLost, Link
from ridgeline.records import Machine
from ridgeline.storage.model_store import ModelStore
from ridgeline.sweeps.fairness import FairShare
from ridgeline.sweeps.spec import SweepSpec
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
        claim = persist(self._database, lambda connection: self._claim(connection, only))
        sweep = self.sweep
        if claim is None or sweep is None:
            return False
        assignment = Assignment(
            claim=claim, spec=sweep["spec"], machine=self._machine, agent=self._agent, model_store=self._model_store
        )
        start = time.monotonic()
        try:
            self._store(assignment, _carry_out_or_note_loss(assignment))
        finally:
            self.sweep = None
        self._share.charge(sweep["id"], sweep["owner"] or "", time.monotonic() - start)
        return True

    def _claim(self, connection: sa.Connection, only: str | None) -> queue.Claim | None:
        sweeps = queue.waiting_sweeps(connection, self._machine.id)
        waiting = {sweep["id"]: sweep for sweep in sweeps if only in (None, sweep["id"])}
        if not waiting:
            return None
        if only is None and inventory.is_paused(connection, self._machine.id):
            return None
        owners = {sweep_id: sweep["owner"] or "" for sweep_id, sweep in waiting.items()}
        self.sweep = waiting[self._share.next(owners)]
        return queue.claim(connection, self._machine.id, self.sweep["id"])

    def _store(self, assignment: Assignment, change: Change) -> None:
        """A search moves on in the same transaction, or it could be taken for finished."""

        def change_and_advance(connection: sa.Connection) -> None:
            change(connection)
            if assignment.spec.get("search"):
                sweep_id = assignment.claim.point.sweep_id
                searching.advance(connection, sweep_id, self._machine.id, SweepSpec(**assignment.spec))

        persist(self._database, change_and_advance)


def _carry_out_or_note_loss(assignment: Assignment) -> Change:
    try:
        return carry_out(assignment)
    except AgentLost as lost:
        why = str(lost)
    return lambda connection: recording.record_loss(connection, assignment.claim, why)
