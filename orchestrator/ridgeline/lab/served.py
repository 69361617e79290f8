"""The lab of many machines: a thread for each agent that has joined, all drawing on one queue."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime

import sqlalchemy as sa
from pydantic import TypeAdapter

from ridgeline.coordinator import recording
from ridgeline.coordinator.link import AgentLost, Link
from ridgeline.coordinator.scheduler import Scheduler, persist
from ridgeline.errors import RidgelineError, choices
from ridgeline.lab.interface import OnProgress, ignore
from ridgeline.lab.stored import StoredLab
from ridgeline.records import Machine, MachineState, SweepState, SweepStatus
from ridgeline.text import duration
from ridgeline_agents.protocol.devices import Device
from ridgeline_db import inventory, queue, reads
from ridgeline_db.schema import now

# An agent reports every 10 s. After this long without, its trial is given up.
SILENCE_S = 30
# How often sweeps that wait for an absent machine are looked at.
REVIEW_S = 5
DEVICES = TypeAdapter(tuple[Device, ...])
log = logging.getLogger("ridgeline")


@dataclass
class Member:
    """One start of one agent."""

    machine_id: str
    name: str
    label: str
    heard: float = field(default_factory=time.monotonic)
    left: bool = False
    wake: threading.Event = field(default_factory=threading.Event)
    link: Link | None = None
    worker: Scheduler | None = None

    def alive(self) -> bool:
        self.left |= time.monotonic() - self.heard > SILENCE_S
        return not self.left

    def leave(self) -> None:
        self.left = True
        self.wake.set()


class ServedLab(StoredLab):
    """`link_to` makes a link from a node's label and a way to tell that it is still there."""

    served = True

    def __init__(self, link_to: Callable[[str, Callable[[], bool]], Link]) -> None:
        super().__init__()
        self.model_store.drop_partials()
        self._link_to = link_to
        self._members: dict[str, Member] = {}
        self._threads: dict[str, threading.Thread] = {}
        self._left_at: dict[str, datetime] = {}
        self._paused = {machine.id for machine in self._known() if machine.state == MachineState.PAUSED}
        self._started_at, self._closed, self._joining = now(), threading.Event(), threading.Lock()
        # Grows with every change, so that watchers can wait for news without asking the database.
        self.changes = 0
        threading.Thread(target=self._review, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        for member in self._members.values():
            member.leave()
        super().close()

    def join(self, machine_id: str, name: str, label: str) -> None:
        with self._joining:
            if any(member.name == name and member.alive() for member in self._members.values()):
                raise RidgelineError(f"An agent called {name} is already here. If this is another, give it a --name.")
            self._members[machine_id] = member = Member(machine_id, name, label)
            earlier = self._threads.get(machine_id)
            self._threads[machine_id] = threading.Thread(target=self._serve, args=(member, earlier), daemon=True)
            self._threads[machine_id].start()

    def member(self, label: str) -> Member | None:
        return next((member for member in list(self._members.values()) if member.label == label), None)

    def _serve(self, member: Member, earlier: threading.Thread | None) -> None:
        if earlier:
            earlier.join()  # so that a machine never has two trials claimed
        member.link = link = self._link_to(member.label, member.alive)
        try:
            host = link.describe()
            machine = persist(self.database, lambda connection: recording.register(connection, host))
            member.worker = worker = Scheduler(self.database, self.model_store, machine, link)
            log.info("%s joined.", member.name)
            while member.alive():
                member.wake.clear()
                if worker.step():
                    self.changes += 1
                    continue
                while member.alive() and not member.wake.wait(REVIEW_S):
                    pass
        except AgentLost as lost:
            log.warning("%s could not be reached through Ray: %s", member.name, lost)
        except Exception:
            log.exception("Dropping %s, which will join again.", member.name)
        finally:
            member.leave()
            self._left_at[member.machine_id] = now()
            self.changes += 1
            log.info("%s left.", member.name)
            link.close()

    def _state(self, machine_id: str) -> MachineState:
        member = self._members.get(machine_id)
        if machine_id in self._paused:
            return MachineState.PAUSED
        return MachineState.ONLINE if member and member.worker and member.alive() else MachineState.ABSENT

    def _known(self) -> list[Machine]:
        with self.database.read() as connection:
            return [
                Machine(
                    row["id"],
                    row["name"],
                    row["system"],
                    DEVICES.validate_python(row["devices"]),
                    row["labels"] or {},
                    MachineState.PAUSED if row["paused"] else MachineState.ABSENT,
                )
                for row in inventory.known(connection)
            ]

    def _running(self, machine_id: str) -> sa.RowMapping | None:
        member = self._members.get(machine_id)
        return member.worker.sweep if member and member.worker else None

    def machines(self) -> list[Machine]:
        return [
            replace(
                machine,
                state=self._state(machine.id),
                running=sweep["name"] if (sweep := self._running(machine.id)) else None,
            )
            for machine in self._known()
        ]

    def _abort(self, machine_id: str) -> None:
        if (member := self._members.get(machine_id)) and member.link and self._running(machine_id):
            member.link.abort()

    def pause(self, machine: str, paused: bool = True) -> Machine:
        known = self.machines()
        if not (named := [found for found in known if found.name == machine]):
            raise RidgelineError(f"No machine is called {machine}. {choices(machine, [m.name for m in known])}")
        for found in named:
            with self.database.write() as connection:
                inventory.update(connection, found.id, paused=paused)
            self._left_at[found.id] = now()
            (self._paused.add if paused else self._paused.discard)(found.id)
            if paused:
                self._abort(found.id)
        self._wake()
        return replace(named[-1], state=self._state(named[-1].id), running=None)

    def cancel(self, sweep: str | None = None) -> SweepStatus:
        status = super().cancel(sweep)
        for machine_id in list(self._members):
            if (running := self._running(machine_id)) and running["id"] == status.id:
                self._abort(machine_id)
        return status

    def _wake(self) -> None:
        self.changes += 1
        for member in list(self._members.values()):
            member.wake.set()

    def _changed(self, sweep_id: str) -> SweepStatus:
        self._wake()
        return self.status(sweep_id)

    def _patience_s(self, sweep: sa.RowMapping, machine_id: str) -> float:
        """How much longer a sweep will wait for an absent machine."""
        member = self._members.get(machine_id)
        left_at = now() if member and self._threads[machine_id].is_alive() else self._left_at.get(machine_id)
        since = max(sweep["resumed_at"] or sweep["created_at"], left_at or self._started_at)
        return float(sweep["spec"].get("wait", 600) - (now() - since).total_seconds())

    def _unfinished(self, sweep: sa.RowMapping, machines: reads.Rows) -> tuple[SweepState, list[str]]:
        waiting_for = []
        for machine in machines:
            if (state := self._state(machine["id"])) == MachineState.PAUSED:
                waiting_for.append(f"{machine['name']} is paused")
            elif state == MachineState.ABSENT:
                patience = duration(max(self._patience_s(sweep, machine["id"]), 0))
                waiting_for.append(f"{machine['name']} is absent; giving up in {patience}")
        return SweepState.WAITING if len(waiting_for) == len(machines) else SweepState.RUNNING, waiting_for

    def _give_up(self, connection: sa.Connection) -> None:
        for machine_id, name in inventory.awaited(connection):
            if self._state(machine_id) == MachineState.ABSENT:
                for sweep in queue.waiting_sweeps(connection, machine_id):
                    if self._patience_s(sweep, machine_id) <= 0:
                        reason = (
                            f"{name} stayed absent past --wait. When it is back: ridgeline resume {sweep['id'][:12]}"
                        )
                        recording.cancel(connection, sweep["id"], reason, machine_id)

    def _review(self) -> None:
        while not self._closed.wait(REVIEW_S):
            persist(self.database, self._give_up)

    def wait(self, sweep: str | None = None, on_progress: OnProgress = ignore) -> SweepStatus:
        status = self.status(sweep)
        while not status.ended:
            on_progress(status)
            time.sleep(0.2)
            status = self.status(status.id)
        return status
