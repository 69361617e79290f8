"""The coordinator's side of one machine.

Each step runs one way. One transaction claims some points and reads all that they need. The agent runs them. Its
replies become plain records, and a second transaction stores those.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import sqlalchemy as sa

from ridgeline.core.records import Machine
from ridgeline.measure import claiming, measuring, optimizing, recording, searching
from ridgeline.measure.claiming import Assignment, FairShare
from ridgeline.measure.links.link import AgentClient, AgentLost, Link
from ridgeline.measure.planning.spec import SweepSpec
from ridgeline.storage import machines, queue
from ridgeline.storage.lookup import StoredSweep
from ridgeline.storage.model_store import ModelStore
from ridgeline.storage.queue import Ending, QueuedPoint
from ridgeline_agents.errors import MESSAGE_CHARS
from ridgeline_agents.protocol.enums import FailureCode
from ridgeline_db.database import OUTAGES, Database, first_line

# How long to wait before trying a database that is down again.
RETRY_S = 2
# An abort that reaches an agent just before its task is missed, so it is repeated this often.
ABORT_AGAIN_S = 0.5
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
    """Feeds one machine from the queue. `sweep` is the one that it is working on, if any."""

    def __init__(self, database: Database, model_store: ModelStore, machine: Machine, link: Link) -> None:
        self._database = database
        self._model_store = model_store
        self._machine = machine
        self._link = link
        self._agent = AgentClient(link, model_store)
        self._share = FairShare()
        self._assignment: Assignment | None = None
        self._step_ended = threading.Event()
        self.sweep: StoredSweep | None = None
        # Set when the lab itself is stopping, so that the agent's going is no fault of its task.
        self.stopping = False

    def step(self, only: str | None = None) -> bool:
        """Run this machine's next task, of the sweep `only` or else of whichever has its turn. False if none waits."""
        self._agent.aborted = False
        self._step_ended = threading.Event()
        try:
            assignment = self._assignment = persist(self._database, lambda connection: self._claim(connection, only))
            if assignment is None:
                return False
            self._run(assignment)
        except Exception as error:  # the fault lies in claiming, in ending a round, or in the search
            self._set_sweep_aside(error)
        finally:
            self.sweep = self._assignment = None
            self._step_ended.set()
        return True

    def abort(self) -> None:
        """From another thread: end the present task, whether its files are being sent or it is running."""
        step_ended = self._step_ended
        if self.sweep is None or self._agent.aborted:
            return
        self._agent.aborted = True

        def keep_aborting() -> None:
            while not step_ended.is_set():
                self._link.abort()
                step_ended.wait(ABORT_AGAIN_S)

        threading.Thread(target=keep_aborting, daemon=True).start()

    def abort_if_given_up(self) -> None:
        assignment = self._assignment
        if assignment is None:
            return
        with contextlib.suppress(*OUTAGES), self._database.read() as connection:
            if not queue.still_running(connection, assignment.claims):
                self.abort()

    def _run(self, assignment: Assignment) -> None:
        """Whatever goes wrong counts against the points, so that none can hold the machine for ever."""
        start = time.monotonic()
        try:
            self._store(assignment, measuring.carry_out(assignment, self._agent, self._model_store))
        except AgentLost as lost:
            if not self.stopping:
                self._count_loss(assignment, FailureCode.AGENT_LOST, str(lost))
        except Exception as error:
            log.exception("A task of %s could not be recorded.", self._machine.name)
            self._count_loss(assignment, FailureCode.NOT_RECORDED, _described(error))
        finally:
            self._share.charge(assignment.sweep.id, assignment.sweep.owner or "", time.monotonic() - start)

    def _count_loss(self, assignment: Assignment, code: FailureCode, why: str) -> None:
        self._store(assignment, [recording.after_loss(claim, code, why) for claim in assignment.claims])

    def _set_sweep_aside(self, error: Exception) -> None:
        """Cancel this machine's part of a sweep that cannot be scheduled, so that the others get their turns."""
        sweep = self.sweep
        if sweep is None:
            raise error
        log.error("%s could not be scheduled on %s.", sweep.name, self._machine.name, exc_info=error)
        reason = f"The lab could not schedule this, through a fault in Ridgeline: {_described(error)}"
        persist(self._database, lambda connection: queue.cancel(connection, sweep.id, reason, self._machine.id))

    def _claim(self, connection: sa.Connection, only: str | None) -> Assignment | None:
        sweeps = queue.waiting_sweeps(connection, self._machine.id)
        waiting = {sweep.id: sweep for sweep in sweeps if only in (None, sweep.id)}
        if not waiting or (only is None and machines.is_paused(connection, self._machine.id)):
            return None
        self.sweep = waiting[self._share.next({sweep.id: sweep.owner or "" for sweep in waiting.values()})]
        return claiming.claim_next(connection, self.sweep, self._machine)

    def _store(self, assignment: Assignment, endings: Sequence[Ending]) -> None:
        points = recording.points_to_save(assignment, endings)
        persist(self._database, lambda connection: self._write(connection, assignment, endings, points))

    def _write(
        self, connection: sa.Connection, assignment: Assignment, endings: Sequence[Ending], points: list[QueuedPoint]
    ) -> None:
        """A round ends and a search moves on in the same transaction, or the sweep could be taken for finished."""
        sweep, machine = assignment.sweep, assignment.machine
        if not queue.still_running(connection, assignment.claims):
            # They were cancelled meanwhile, so their trials are dropped. What the sweep does have is still levelled.
            if assignment.is_probe:
                return
            waiting = queue.open_points(connection, sweep.id, machine.id, most=1)
            unclaimed = claiming.assignment_for(connection, sweep, machine, [], waiting)
            endings, points = [], recording.points_to_save(unclaimed, [])
        queue.end_attempts(connection, endings)
        queue.save(connection, *points)
        if sweep.spec.get("optimize"):
            optimizing.advance(connection, self._model_store, sweep, machine)
        elif sweep.spec.get("search"):
            searching.advance_search(connection, sweep.id, machine.id, SweepSpec(**sweep.spec))


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(getattr(error, 'orig', error))[:MESSAGE_CHARS]}"
