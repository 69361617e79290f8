"""The coordinator's side of one machine: claim a point, have the agent run it, store what came back."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import sqlalchemy as sa
from pydantic import TypeAdapter

from ridgeline.coordinator import recording, searching
from ridgeline.coordinator.calibrating import record_probe
from ridgeline.coordinator.examining import examine
from ridgeline.records import Machine
from ridgeline.storage.model_store import ModelStore
from ridgeline.sweeps.fairness import FairShare
from ridgeline.sweeps.spec import SweepSpec
from ridgeline_agents.cache.store import read_chunks
from ridgeline_agents.machine.slot import slot, slot_identity
from ridgeline_agents.protocol.devices import Device, Host, RuntimeBinding
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.files import HashedFile, ModelFiles
from ridgeline_agents.protocol.tasks import Job, Outcome, ProbeJob
from ridgeline_db import inventory, queue
from ridgeline_db.database import OUTAGES, Database, first_line

JOBS, PROBE_JOBS = TypeAdapter(Job), TypeAdapter(ProbeJob)
RETRY_S = 2
Value = TypeVar("Value")
log = logging.getLogger("ridgeline")


class AgentLost(Exception):
    """The agent died or went out of reach. Its job may still be running."""


class Link(Protocol):
    """A way to reach one agent."""

    def describe(self) -> Host: ...

    def run(self, job: Job | ProbeJob, binding: RuntimeBinding) -> Outcome: ...

    def store(self, bundle: ModelFiles, file: HashedFile, chunk: bytes, first: bool, held: str) -> Outcome | None: ...

    def abort(self) -> None: ...

    def close(self) -> None: ...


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
    def __init__(self, database: Database, files: ModelStore, machine: Machine, link: Link) -> None:
        self._database, self._files, self._machine, self._link = database, files, machine, link
        self._share = FairShare()
        self.sweep: sa.RowMapping | None = None

    def _claim(self, connection: sa.Connection, only: str | None) -> queue.Claim | None:
        waiting = {s["id"]: s for s in queue.waiting_sweeps(connection, self._machine.id) if only in (None, s["id"])}
        if not waiting or (only is None and inventory.is_paused(connection, self._machine.id)):
            return None
        self.sweep = waiting[self._share.next({key: sweep["owner"] or "" for key, sweep in waiting.items()})]
        return queue.claim(connection, self._machine.id, self.sweep["id"])

    def step(self, only: str | None = None) -> bool:
        """Run this machine's next trial, of the sweep `only` or else of whichever has its turn. False if none waits."""
        claim = persist(self._database, lambda connection: self._claim(connection, only))
        if claim is None or (sweep := self.sweep) is None:
            return False
        start = time.monotonic()
        try:
            self._probe(claim) if claim.point["probe"] else self._trial(claim, sweep["spec"])
        except AgentLost as lost:
            why = str(lost)
            self._store(claim, sweep["spec"], lambda connection: recording.record_loss(connection, claim, why))
        finally:
            self.sweep = None
        self._share.charge(sweep["id"], sweep["owner"] or "", time.monotonic() - start)
        return True

    def _store(self, claim: queue.Claim, spec: dict[str, Any], change: Callable[[sa.Connection], None]) -> None:
        """A search moves on in the same transaction, or it could be taken for finished."""

        def both(connection: sa.Connection) -> None:
            change(connection)
            if spec.get("search"):
                searching.advance(connection, claim.point["sweep_id"], self._machine.id, SweepSpec(**spec))

        persist(self._database, both)

    def _trial(self, claim: queue.Claim, spec: dict[str, Any]) -> None:
        job = JOBS.validate_python(claim.point["job"] | {"examine": claim.round == 1})
        outcome = self._run(job)
        examined = examine(job, outcome, self._files.work(job)) if outcome.examination else None
        self._store(claim, spec, lambda connection: recording.record(connection, claim, outcome, examined, spec))

    def _probe(self, claim: queue.Claim) -> None:
        job = PROBE_JOBS.validate_python(claim.point["job"])
        outcome = self._run(job)
        persist(self._database, lambda connection: record_probe(connection, claim, outcome, self._find(job)))

    def _find(self, job: Job | ProbeJob) -> tuple[Device, RuntimeBinding] | None:
        """By what the machine offers now, since a restart may renumber its devices."""
        devices = [device for device in self._machine.devices if device.key == job.device_key]
        return next(
            ((device, binding) for device in devices for binding in device.routes if binding.serves(job.settings)), None
        )

    def _run(self, job: Job | ProbeJob) -> Outcome:
        if (found := self._find(job)) is None:
            return Outcome(
                Status.UNSUPPORTED, f"{self._machine.name} no longer offers {job.settings.runtime} on this device."
            )
        device, binding = found
        outcome = self._link.run(job, binding)
        if outcome.missing:
            outcome = self._send(outcome.missing) or self._link.run(job, binding)
        return replace(outcome, environment=outcome.environment | {"driver": device.driver})

    def _send(self, missing: list[tuple[ModelFiles, HashedFile]]) -> Outcome | None:
        """An outcome is a failure. The slot is held for the sake of an agent beside the coordinator."""
        held = slot_identity()
        for bundle, file in missing:
            if not (path := self._files.path(bundle, file)).is_file():
                return Outcome(Status.FAILED, "The lab no longer has this model's files. Submit the sweep again.")
            with slot():
                for index, chunk in enumerate(read_chunks(path)):
                    if failure := self._link.store(bundle, file, chunk, index == 0, held):
                        return failure
        return None
