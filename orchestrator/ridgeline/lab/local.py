"""The lab of one machine, with the coordinator in this process. It needs no Ray."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ridgeline.core.errors import RidgelineError
from ridgeline.core.home import home
from ridgeline.core.owners import Asker, asked_by, user_name
from ridgeline.core.records import Machine
from ridgeline.core.sweeps import SweepState, SweepStatus
from ridgeline.lab.interface import Lab
from ridgeline.measure.base_lab import OnNotice, OnProgress, ignore
from ridgeline.measure.operations import Operation
from ridgeline.storage.lookup import StoredSweep
from ridgeline.storage.status import Activity, Statuses
from ridgeline.storage.storage import Storage

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from ridgeline.measure.links.this_machine import ThisMachine

# Another process that only asks for a status holds the lock for a moment too.
ACQUIRE_S = 1


class LocalLab(Lab):
    def __init__(self, on_notice: OnNotice = ignore) -> None:
        self._on_notice = on_notice
        self.storage = Storage(home())
        self._asker = Asker(user_name(), is_at_home=self.storage.is_private)
        self._statuses = Statuses(self.storage.database, self._activity)

    @cached_property
    def _coordinator(self) -> ThisMachine:  # type: ignore[override]
        """It loads onnx and the agent, which reading results does not need, so it is made on first use."""
        from ridgeline.measure.links.this_machine import ThisMachine

        return ThisMachine(self.storage, lambda: self._on_notice("Waiting for another sweep to finish."))

    def _lock(self, sweep_id: str) -> BaseFileLock:
        """The process that measures a sweep holds this, which tells the sweep from one that was interrupted."""
        from filelock import FileLock  # slow to load, and reading a finished sweep does not need it

        return FileLock(self.storage.home / "locks" / f"{sweep_id}.lock", blocking=False, thread_local=False)

    def _activity(self, sweep: StoredSweep, machine_names: Mapping[str, str]) -> Activity:
        try:
            with self._lock(sweep.id):
                return Activity(SweepState.INTERRUPTED)
        except TimeoutError:
            return Activity(SweepState.RUNNING)
        except OSError:  # a home that cannot be written to is not being measured into
            return Activity(SweepState.INTERRUPTED)

    def _perform(self, operation: Operation, arguments: Mapping[str, Any]) -> Any:
        with asked_by(self._asker):
            return super()._perform(operation, arguments)

    def bundle(self, sweeps: Sequence[str] = (), anonymize: bool = False, compress: bool = True) -> Iterator[bytes]:
        with asked_by(self._asker):
            return super().bundle(sweeps, anonymize, compress)

    def about_to_measure(self) -> contextlib.AbstractContextManager[None]:
        self._coordinator.look_early()
        return super().about_to_measure()

    def machines_for(self, runtimes: frozenset[str] | None) -> list[Machine]:
        return self._coordinator.machines(runtimes)

    def wait(self, sweep: str | None = None, on_progress: OnProgress = ignore) -> SweepStatus:
        status = self.status(sweep)
        if status.ended:
            return status
        try:
            held = self._lock(status.id).acquire(timeout=ACQUIRE_S, blocking=True)
        except TimeoutError:
            raise RidgelineError(f"{status.name} is being measured by another process.") from None
        with held:
            on_progress(self.status(status.id))
            self._coordinator.measure(status.id, between_trials=lambda: on_progress(self.status(status.id)))
        after = self.status(status.id)
        if not after.ended:
            raise RidgelineError(f"The rest of {after.name} is for another machine. Resume it there.")
        return after
