"""The one interface that the command line and Python programs use, wherever the lab is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

from ridgeline.errors import RidgelineError
from ridgeline.records import CeilingRow, Imported, LayerRow, Machine, ProbeFailure, Result, SweepStatus, Table, Trial

if TYPE_CHECKING:
    from pathlib import Path

    from ridgeline.storage.bundles import Tables
    from ridgeline.sweeps.calibration import CalibrationSpec
    from ridgeline.sweeps.plan import Point
    from ridgeline.sweeps.spec import SweepSpec
    from ridgeline.sweeps.submission import Submission
    from ridgeline_agents.protocol.files import HashedFile, ModelFiles

OnProgress = Callable[[SweepStatus], None]
OnNotice = Callable[[str], None]


def ignore(_: object) -> None:
    """The default listener."""


class Lab(ABC):
    """Wherever a method takes `sweep`, that is a name or an id, and None means the latest."""

    # Whether sweeps go on when this process ends.
    served = False

    def plan(self, spec: SweepSpec) -> list[Point]:
        """The points that the sweep would measure. Runs and stores nothing."""
        from ridgeline.sweeps.gather import gather
        from ridgeline.sweeps.plan import expand

        gathered = gather(spec)
        return expand(gathered.bound, self.machines_for(gathered.submission.runtimes))

    def sweep(self, spec: SweepSpec, on_progress: OnProgress = ignore) -> list[Result]:
        """Measure, and return the results."""
        return self.results(self.wait(self.submit(spec).id, on_progress).id)

    def submit(self, spec: SweepSpec) -> SweepStatus:
        """Send the models that the lab lacks, and queue the sweep."""
        from ridgeline.sweeps.gather import gather
        from ridgeline.sweeps.plan import expand

        gathered = gather(spec)
        expand(gathered.bound, self.machines_for(gathered.submission.runtimes))  # mistakes show before a long upload
        for file, path in gathered.paths.items():
            self.upload(file, path)
        return self.enqueue(gathered.submission)

    def send_model(self, reference: str) -> ModelFiles:
        """Give the lab a model from this computer, for a Submission to name."""
        from ridgeline.models.sources import open_model

        source = open_model(reference)
        for file in source.files.files:
            self.upload(file, source.paths[file.path])
        return source.files

    @abstractmethod
    def upload(self, file: HashedFile, path: Path) -> None:
        """Give the lab a file, unless it has one with this hash."""

    @abstractmethod
    def enqueue(self, submission: Submission) -> SweepStatus:
        """Queue a sweep whose files the lab has."""

    @abstractmethod
    def calibrate(self, spec: CalibrationSpec) -> SweepStatus:
        """Queue probes. They are followed and steered like a sweep."""

    @abstractmethod
    def ceilings(self, sweep: str | None = None) -> list[CeilingRow]:
        """Every current ceiling; or with `sweep`, those that it measured."""

    def probe_failures(self) -> list[ProbeFailure]:
        """The probes that failed the last time that they ran."""
        return []

    @abstractmethod
    def cancel(self, sweep: str | None = None) -> SweepStatus:
        """Stop a sweep. What has finished is kept."""

    @abstractmethod
    def resume(self, sweep: str | None = None) -> SweepStatus:
        """Put what was cancelled back in the queue."""

    def pause(self, machine: str, paused: bool = True) -> Machine:
        """Keep a machine free for its owner, or give it back."""
        raise RidgelineError("Only the machines of a served lab can be paused.")

    @abstractmethod
    def wait(self, sweep: str | None = None, on_progress: OnProgress = ignore) -> SweepStatus:
        """Return when the sweep has ended. A local lab measures only during this call."""

    @abstractmethod
    def machines(self) -> list[Machine]:
        """The machines and their devices."""

    def machines_for(self, runtimes: frozenset[str]) -> list[Machine]:
        """As `machines`, but it may leave out other runtimes."""
        return self.machines()

    @abstractmethod
    def submission(self, sweep: str | None = None) -> Submission:
        """What was asked for, in a form that can be queued again."""

    @abstractmethod
    def status(self, sweep: str | None = None) -> SweepStatus:
        """How far a sweep has come."""

    @abstractmethod
    def sweeps(self, limit: int = 20) -> list[SweepStatus]:
        """The latest sweeps, newest first."""

    @abstractmethod
    def results(self, sweep: str | None = None) -> list[Result]:
        """A sweep's results so far."""

    @abstractmethod
    def result(self, result_id: str) -> Result:
        """By its id, or the start of it."""

    @abstractmethod
    def model_results(self, model: str) -> list[Result]:
        """The newest result of a model, by name or hash, for each device and settings over all sweeps."""

    @abstractmethod
    def trials(self, result_ids: Sequence[str], raw: bool = False) -> list[Trial]:
        """The trials behind results; with `raw`, every call's time too."""

    @abstractmethod
    def layers(self, result_id: str) -> list[LayerRow]:
        """What the runtime really ran, from the result's profile."""

    @abstractmethod
    def view(self, name: str, sweeps: Sequence[str] = ()) -> Table:
        """A whole SQL view, or the part that bears on some sweeps."""

    @abstractmethod
    def export(self, sweeps: Sequence[str] = (), anonymize: bool = False) -> Tables:
        """The rows of a bundle: some sweeps with their ceilings, or with none named, everything."""

    @abstractmethod
    def restore(self, tables: Tables, relabel: bool = False) -> Imported:
        """Add a bundle's rows, all or none. With `relabel`, they replace earlier imports of the same logs."""

    @abstractmethod
    def query(self, sql: str) -> Table:
        """Run one read-only SQL statement."""

    @abstractmethod
    def close(self) -> None:
        """Release connections."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
