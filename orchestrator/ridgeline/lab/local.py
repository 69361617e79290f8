"""The lab of one machine, with the coordinator in this process. Ray runs only while there is something to measure."""

from __future__ import annotations

import contextlib
import socket
from functools import cached_property
from typing import TYPE_CHECKING

from ridgeline.errors import RidgelineError
from ridgeline.lab.interface import OnNotice, OnProgress, ignore
from ridgeline.lab.stored import StoredLab
from ridgeline.records import Machine, SweepState, SweepStatus
from ridgeline_agents.machine.slot import machine_lock
from ridgeline_db import queue

if TYPE_CHECKING:
    import sqlalchemy as sa
    from filelock import BaseFileLock

    from ridgeline.coordinator.link import Link
    from ridgeline_agents.agent import AgentConfig
    from ridgeline_db.reads import Rows


class LocalLab(StoredLab):
    def __init__(self, on_notice: OnNotice = ignore) -> None:
        super().__init__()
        self._on_notice = on_notice
        self._surveys: dict[frozenset[str] | None, Machine] = {}

    @cached_property
    def _config(self) -> AgentConfig:
        from ridgeline.storage.machine_settings import agent_config

        return agent_config(socket.gethostname())

    def _machine(self, runtimes: frozenset[str] | None) -> Machine:
        """Looking for a runtime takes a moment, so a sweep looks only for its own."""
        from ridgeline.coordinator.recording import register
        from ridgeline_agents.agent import Agent

        for surveyed, machine in self._surveys.items():
            if surveyed is None or (runtimes is not None and runtimes <= surveyed):
                return machine
        host = Agent(self._config).describe(runtimes)
        with self.database.write() as connection:
            self._surveys[runtimes] = register(connection, host)
        return self._surveys[runtimes]

    def machines(self) -> list[Machine]:
        return [self._machine(None)]

    def machines_for(self, runtimes: frozenset[str]) -> list[Machine]:
        return [self._machine(runtimes)]

    def _running_lock(self, sweep_id: str) -> BaseFileLock:
        """Held by the process that measures the sweep, so a free lock means that it was interrupted."""
        from filelock import FileLock

        return FileLock(self.home / "locks" / f"{sweep_id}.lock", blocking=False, thread_local=False)

    def _unfinished(self, sweep: sa.RowMapping, machines: Rows) -> tuple[SweepState, list[str]]:
        with contextlib.suppress(TimeoutError), self._running_lock(sweep["id"]):
            return SweepState.INTERRUPTED, []
        return SweepState.RUNNING, []

    def _link(self) -> contextlib.AbstractContextManager[Link]:
        from ridgeline.coordinator.ray_link import private_agent

        return private_agent(self._config)

    def wait(self, sweep: str | None = None, on_progress: OnProgress = ignore) -> SweepStatus:
        from ridgeline.coordinator.scheduler import Scheduler

        status = self.status(sweep)
        if status.ended:
            return status
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._running_lock(status.id).acquire(timeout=1, blocking=True))
            except TimeoutError:
                raise RidgelineError(f"{status.name} is being measured by another process.") from None
            # Whole sweeps take turns, since starting Ray beside another's trial would disturb it.
            stack.enter_context(machine_lock("turn", lambda: self._on_notice("Waiting for another sweep to finish.")))
            on_progress(self.status(status.id))
            with self.database.read() as connection:
                runtimes = frozenset(point["settings"]["runtime"] for point in queue.open_points(connection, status.id))
            machine = self._machine(runtimes)
            worker = Scheduler(self.database, self.model_store, machine, stack.enter_context(self._link()))
            while worker.step(status.id):
                on_progress(self.status(status.id))  # between trials, so that drawing never disturbs one
        status = self.status(status.id)
        if not status.ended:
            raise RidgelineError(f"The rest of {status.name} is for another machine. Resume it there.")
        return status
