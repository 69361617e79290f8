"""The machines of a served lab: who is there, a thread for each that draws on the queue, and how long sweeps wait."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent import futures
from dataclasses import dataclass, field, replace
from datetime import datetime

import sqlalchemy as sa

from ridgeline.core.errors import RidgelineError, choices
from ridgeline.core.records import Machine, MachineState
from ridgeline.core.sweeps import SweepState, TidiedCache
from ridgeline.core.text import duration
from ridgeline.measure.coordinator import Coordinator, register
from ridgeline.measure.links.link import AgentClient, AgentLost, Link
from ridgeline.measure.scheduler import Scheduler, persist
from ridgeline.storage import machines, queue, removing
from ridgeline.storage.lookup import SHOWN_ID, StoredSweep
from ridgeline.storage.status import Activity
from ridgeline.storage.storage import Storage
from ridgeline_agents.protocol.enums import Transport
from ridgeline_agents.protocol.tasks import TidyRequest
from ridgeline_db.schema import now

# An agent reports every 10 s. After this long without, its trial is given up.
SILENCE_S = 30
# How often an idle member is checked for silence, and a waiting sweep for the end of its patience.
REVIEW_S = 5
# The `--wait` of a sweep that was stored before there was such a flag.
DEFAULT_WAIT_S = 600
# Stopping waits this long for members' threads, each of which sees within 2 s that it is to end.
CLOSE_S = 4
# Most tasks end within this, and a machine tidies its cache between two. Whoever asked waits no longer.
TIDY_S = 15
log = logging.getLogger("ridgeline")

# Makes the link to an agent, from its label and a way to tell that it is still there.
LinkTo = Callable[[str, Callable[[], bool]], Link]


class NotNow(RidgelineError):
    """An agent cannot join, and may be able to in a moment."""


@dataclass
class Member:
    """One start of one agent. `label` tells it from the machine's earlier starts."""

    machine_id: str
    name: str
    label: str
    heard_at: float = field(default_factory=time.monotonic)
    transport: Transport = Transport.RAY
    left: bool = False
    # Why it is not to join again, if it is not.
    refusal: str | None = None
    # Each wakes a request that the server is holding, when it has left or a guest has an order.
    listeners: list[Callable[[], object]] = field(default_factory=list)
    woken: threading.Event = field(default_factory=threading.Event)
    # Set once the agent has described its machine.
    scheduler: Scheduler | None = None
    # What it is to drop from its cache before its next task, each with the place for its answer.
    tidying: deque[tuple[TidyRequest, futures.Future[TidiedCache]]] = field(default_factory=deque)

    def alive(self) -> bool:
        """Once false, it stays false: the agent must join again."""
        if time.monotonic() - self.heard_at > SILENCE_S:
            self.left = True
        return not self.left

    def ring(self) -> None:
        for wake in list(self.listeners):
            with contextlib.suppress(RuntimeError):  # its loop has closed
                wake()

    def leave(self, refusal: str | None = None) -> None:
        self.refusal = self.refusal or refusal
        self.left = True
        self.woken.set()
        self.ring()

    def running(self) -> StoredSweep | None:
        """The sweep whose trial it is running."""
        return self.scheduler.sweep if self.scheduler else None

    def abort(self) -> None:
        if self.scheduler:
            self.scheduler.abort()


class Members(Coordinator):
    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        # These three are by machine id, and hold the machine's latest member, thread and departure.
        self._members: dict[str, Member] = {}
        self._threads: dict[str, threading.Thread] = {}
        self._left_at: dict[str, datetime] = {}
        with self._database.read() as connection:
            self._paused = machines.paused_ids(connection)
        self._started_at = now()
        self._joining = threading.Lock()
        self._closed = threading.Event()
        # Grows with every change, so that watchers can wait for news without asking the database.
        self.changes = 0
        threading.Thread(target=self._review, daemon=True).start()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def dismiss(self) -> None:
        """Send every member away. The trials that this cuts off are not counted against their points."""
        with self._joining:
            self._closed.set()
        for member in self._everyone():
            if member.scheduler:
                member.scheduler.stopping = True
            member.leave()

    def close(self) -> None:
        """Returns once no thread uses a link, so that Ray can be shut down."""
        self.dismiss()
        deadline = time.monotonic() + CLOSE_S
        for thread in list(self._threads.values()):
            thread.join(max(0, deadline - time.monotonic()))

    def _everyone(self) -> list[Member]:
        """A copy, since an agent may join meanwhile."""
        return list(self._members.values())

    # Joining and working

    def join(self, member: Member, link_to: LinkTo) -> None:
        """Start giving the member work, over the link that `link_to` makes."""
        with self._joining:
            if self.closed:
                raise NotNow("The lab is stopping.")
            if any(other.name == member.name and other.alive() for other in self._everyone()):
                raise NotNow(f"An agent called {member.name} is already here. If this is another, give it a --name.")
            earlier = self._threads.get(member.machine_id)
            thread = threading.Thread(target=self._serve, args=(member, link_to, earlier), daemon=True)
            self._threads[member.machine_id] = thread
            self._members[member.machine_id] = member
            thread.start()

    def ids_named(self, name: str) -> set[str]:
        """The ids of the machines that have this name in any case, known or just arriving."""
        with self._database.read() as connection:
            names = machines.known_names(connection)
        names |= {member.machine_id: member.name for member in self._everyone() if member.alive()}
        return {machine_id for machine_id, its_name in names.items() if its_name.casefold() == name.casefold()}

    def find(self, label: str) -> Member | None:
        return next((member for member in self._everyone() if member.label == label), None)

    def _serve(self, member: Member, link_to: LinkTo, earlier: threading.Thread | None) -> None:
        """A member's thread, from its joining to its leaving."""
        if earlier:
            earlier.join()  # so that a machine never has two trials claimed
        link = link_to(member.label, member.alive)
        try:
            self._work(member, link)
        except AgentLost as lost:
            log.warning("%s could not be reached: %s", member.name, lost)
        except Exception:
            log.exception("Dropping %s, which will join again.", member.name)
        finally:
            member.leave()
            self._left_at[member.machine_id] = now()
            self.changes += 1
            log.info("%s left.", member.name)
            link.close()

    def _work(self, member: Member, link: Link) -> None:
        host = link.describe()
        machine = persist(self._database, lambda connection: register(connection, host, member.transport))
        scheduler = Scheduler(self._database, self._models, machine, link)
        member.scheduler = scheduler
        log.info("%s joined.", member.name)
        if removed_meanwhile := removing.after_removals(self._storage):
            member.tidying.append((removed_meanwhile, futures.Future()))
        while member.alive():
            member.woken.clear()
            self._tidy_cache(member, link)
            if scheduler.step():
                self.changes += 1
                continue
            while member.alive() and not member.woken.wait(REVIEW_S):
                pass

    def _tidy_cache(self, member: Member, link: Link) -> None:
        while member.tidying:
            request, answer = member.tidying.popleft()
            tidied = AgentClient(link, self._models).tidy(member.name, request)
            if tidied.problem:
                log.warning("%s could not tidy its cache: %s", member.name, tidied.problem)
            answer.set_result(tidied)

    def tidy(self, request: TidyRequest) -> list[TidiedCache]:
        answers: dict[str, futures.Future[TidiedCache]] = {}
        for member in filter(Member.alive, self._everyone()):
            answers[member.machine_id] = futures.Future()
            member.tidying.append((request, answers[member.machine_id]))
            member.woken.set()
        futures.wait(answers.values(), TIDY_S)
        done = {machine_id: answer.result() for machine_id, answer in answers.items() if answer.done()}
        return [done.get(machine.id) or TidiedCache(machine=machine.name, bytes=None) for machine in self.machines()]

    def wake(self, cancelled: str | None = None) -> None:
        self.changes += 1
        for member in self._everyone():
            member.woken.set()
            running = member.running()
            if running and running.id == cancelled:
                member.abort()

    # Who is there

    def _state(self, machine_id: str) -> MachineState:
        if machine_id in self._paused:
            return MachineState.PAUSED
        member = self._members.get(machine_id)
        return MachineState.ONLINE if member and member.scheduler and member.alive() else MachineState.ABSENT

    def _as_it_is_now(self, known: Machine) -> Machine:
        member = self._members.get(known.id)
        running = member.running() if member else None
        return replace(known, state=self._state(known.id), running=running.name if running else None)

    def machines(self, runtimes: frozenset[str] | None = None) -> list[Machine]:
        with self._database.read() as connection:
            return [self._as_it_is_now(known) for known in machines.known(connection)]

    def _named(self, name: str) -> list[Machine]:
        """A machine that was installed again has several ids under one name."""
        known = self.machines()
        named = [machine for machine in known if machine.name == name]
        if not named:
            raise RidgelineError(f"No machine is called {name}. {choices(name, [machine.name for machine in known])}")
        return named

    def forget(self, name: str) -> Machine:
        named = self._named(name)
        if any(member.name == name and member.alive() for member in self._everyone()):
            raise RidgelineError(f"{name} is in the lab now. Stop its agent first.")
        with self._database.write() as connection:
            for machine in named:
                machines.forget(connection, machine.id)
            self._give_up_on_absent(connection)
        self.changes += 1
        return named[-1]

    def pause(self, name: str, paused: bool) -> Machine:
        named = self._named(name)
        for machine in named:
            with self._database.write() as connection:
                machines.set_paused(connection, machine.id, paused)
            self._left_at[machine.id] = now()  # time spent paused does not count against a sweep's patience
            if paused:
                self._paused.add(machine.id)
            else:
                self._paused.discard(machine.id)
            if paused and machine.id in self._members:
                self._members[machine.id].abort()
        self.wake()
        return replace(named[-1], state=self._state(named[-1].id), running=None)

    # How long sweeps wait

    def _absent_since(self, machine_id: str) -> datetime:
        thread = self._threads.get(machine_id)
        if thread and thread.is_alive():  # it is still arriving or leaving
            return now()
        return self._left_at.get(machine_id, self._started_at)

    def _patience_s(self, sweep: StoredSweep, machine_id: str) -> float:
        """How much longer a sweep will wait for an absent machine."""
        queued_at = sweep.resumed_at or sweep.created_at
        waited = now() - max(queued_at, self._absent_since(machine_id))
        wait_s: float = sweep.spec.get("wait", DEFAULT_WAIT_S)
        return max(wait_s - waited.total_seconds(), 0)

    def activity(self, sweep: StoredSweep, machine_names: Mapping[str, str]) -> Activity:
        waiting_for = []
        for machine_id, name in machine_names.items():
            state = self._state(machine_id)
            if state == MachineState.PAUSED:
                waiting_for.append(f"{name} is paused")
            elif state == MachineState.ABSENT:
                waiting_for.append(f"{name} is absent; giving up in {duration(self._patience_s(sweep, machine_id))}")
        none_is_online = len(waiting_for) == len(machine_names)
        return Activity(SweepState.WAITING if none_is_online else SweepState.RUNNING, waiting_for)

    def _review(self) -> None:
        while not self._closed.wait(REVIEW_S):
            if persist(self._database, self._give_up_on_absent):
                self.changes += 1

    def _give_up_on_absent(self, connection: sa.Connection) -> bool:
        """Cancel the points of each sweep that has waited long enough for their machine. False if there is none."""
        known, gave_up = machines.known_names(connection), False
        for machine_id, name in machines.names_with_open_points(connection).items():
            if self._state(machine_id) == MachineState.ONLINE:
                continue
            for sweep in queue.waiting_sweeps(connection, machine_id):
                if machine_id not in known:  # a machine that takes its name is another
                    reason = f"{name} was forgotten. Sweep again."
                elif machine_id not in self._paused and self._patience_s(sweep, machine_id) == 0:
                    reason = (
                        f"{name} stayed absent past --wait. When it is back: ridgeline resume {sweep.id[:SHOWN_ID]}"
                    )
                else:
                    continue
                queue.cancel(connection, sweep.id, reason, machine_id)
                gave_up = True
        return gave_up
