"""The one interface that the command line and Python programs use, wherever the lab is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

from ridgeline.records import Machine, Result, SweepStatus, Table, Trial

if TYPE_CHECKING:
    from ridgeline.models.sources import Source
    from ridgeline.sweeps.plan import Point
    from ridgeline.sweeps.spec import SweepSpec

OnProgress = Callable[[SweepStatus], None]
OnNotice = Callable[[str], None]


def ignore(_: object) -> None:
    """The default listener."""


def open_models(spec: SweepSpec) -> list[Source]:
    """Find the sweep's models on this computer, and refuse what could not run anywhere."""
    from ridgeline.models.sources import open_model
    from ridgeline.sweeps.plan import check_size, workloads

    check_size(spec)
    sources = [open_model(reference) for reference in spec.models]
    workloads(spec, [source.graph for source in sources])
    return sources


class Lab(ABC):
    """Wherever a method takes `sweep`, that is a name or an id, and None means the latest."""

    def plan(self, spec: SweepSpec) -> list[Point]:
        """The points that the sweep would measure. Runs and stores nothing."""
        from ridgeline.sweeps.plan import Model, expand

        models = [Model(source.graph, source.bundle) for source in open_models(spec)]
        return expand(spec, models, self.machines())

    def sweep(self, spec: SweepSpec, on_progress: OnProgress = ignore) -> list[Result]:
        """Measure, and return the results."""
        return self.results(self.wait(self.submit(spec).id, on_progress).id)

    @abstractmethod
    def submit(self, spec: SweepSpec) -> SweepStatus:
        """Queue a sweep."""

    @abstractmethod
    def wait(self, sweep: str | None = None, on_progress: OnProgress = ignore) -> SweepStatus:
        """Return when the sweep has ended. A local lab measures only during this call."""

    @abstractmethod
    def machines(self) -> list[Machine]:
        """The machines and their devices."""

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
    def model_results(self, model: str) -> list[Result]:
        """The newest result of a model, by name or hash, for each device and settings over all sweeps."""

    @abstractmethod
    def trials(self, result_ids: Sequence[str], raw: bool = False) -> list[Trial]:
        """The trials behind results; with `raw`, every call's time too."""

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


def connect(on_notice: OnNotice = ignore) -> Lab:
    """The lab that the environment names. `on_notice` hears why it is waiting, if it has to."""
    from ridgeline.lab.local import LocalLab

    return LocalLab(on_notice)
