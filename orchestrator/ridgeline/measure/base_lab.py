"""The part of a lab that measures and reads. Experiments and answers are built on it, and `Lab` adds those."""

from __future__ import annotations

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from http import HTTPMethod
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field

from ridgeline.core.errors import RidgelineError
from ridgeline.core.records import (
    CeilingRow,
    Imported,
    KnownDevice,
    LayerRow,
    Machine,
    ProbeFailure,
    Result,
    StoredLog,
    Table,
    Tables,
    Trial,
)
from ridgeline.core.sweeps import Cleaning, ListedSweep, Removal, SweepStatus
from ridgeline.measure.operations import Operation, operation
from ridgeline.predict.samples import TrainingSample
from ridgeline_agents.protocol.files import HashedFile, ModelFiles
from ridgeline_agents.protocol.measurements import OutputSketch
from ridgeline_agents.protocol.tasks import Job

if TYPE_CHECKING:
    from ridgeline.measure.calibrating import CalibrationSpec
    from ridgeline.measure.coordinator import Coordinator
    from ridgeline.measure.planning.plan import Plan, Point
    from ridgeline.measure.planning.spec import Submission, SweepSpec
    from ridgeline.storage.status import Statuses
    from ridgeline.storage.storage import Storage

GET, POST = HTTPMethod.GET, HTTPMethod.POST
# A status takes a few queries, so one request over HTTP may ask for only so many.
MOST_SWEEPS = 1000
# Each word of a search is a condition in one query.
MOST_SEARCHED = 200

OnProgress = Callable[[SweepStatus], None]
OnNotice = Callable[[str], None]


def ignore(_: object) -> None:
    """The default listener."""


def plan_of(spec: SweepSpec) -> Plan:
    from ridgeline.measure.planning.plan import Plan  # slow to load, and reading results does not need it

    return Plan.of(spec)


class BaseLab(ABC):
    """Wherever a method takes `sweep`, that is a name or an id, and None means your latest: see `storage.lookup`."""

    # Whether sweeps go on when this process ends.
    served = False
    # The parts of a lab that holds the database. A RemoteLab has none, and sends each call to a lab that does.
    storage: Storage
    _statuses: Statuses
    _coordinator: Coordinator

    def _perform(self, operation: Operation, arguments: Mapping[str, Any]) -> Any:
        return operation.function(self, **arguments)

    @operation(GET, "/machines")
    def machines(self) -> list[Machine]:
        """The machines and their devices."""
        return self._coordinator.machines()

    @operation(POST, "/pause")
    def pause(self, machine: str, paused: bool = True) -> Machine:
        """Keep a machine free for its owner, or give it back."""
        return self._coordinator.pause(machine, paused)

    @operation(POST, "/forget")
    def forget(self, machine: str) -> Machine:
        """Take an absent machine off the list, which frees its name. Its results stay."""
        return self._coordinator.forget(machine)

    @operation(POST, "/sweeps")
    def enqueue(self, submission: Submission) -> SweepStatus:
        """Queue a sweep whose files the lab has."""
        from ridgeline.measure.planning.plan import Plan

        return self.status(self._coordinator.submit(Plan.of_upload(submission, self.storage.models)))

    @operation(POST, "/calibrations")
    def calibrate(self, spec: CalibrationSpec) -> SweepStatus:
        """Queue probes. They can be followed, cancelled and resumed like a sweep."""
        return self.status(self._coordinator.calibrate(spec))

    @operation(POST, "/cancel")
    def cancel(self, sweep: str | None = None) -> SweepStatus:
        """Stop a sweep. What has finished is kept."""
        return self.status(self._coordinator.cancel(sweep))

    @operation(POST, "/resume")
    def resume(self, sweep: str | None = None) -> SweepStatus:
        """Put back in the queue what was cancelled, or lost to a crash, a timeout, a full disk or an absent agent."""
        return self.status(self._coordinator.resume(sweep))

    @operation(POST, "/remove")
    def remove(self, sweeps: Sequence[str] = (), models: bool = False, apply: bool = False) -> Removal:
        """List sweeps and the files that only they used; with `models`, your unneeded files. `apply` removes them."""
        from ridgeline.storage import removing

        removal = removing.remove(self.storage, sweeps, models=models, apply=apply)
        request = removing.after_removals(self.storage) if apply else None
        return replace(removal, caches=self._coordinator.tidy(request)) if request else removal

    @operation(POST, "/clean")
    def clean(self) -> Cleaning:
        """Free what can be made again or is no longer used. Results stay, and so do the files that sweeps were sent."""
        from ridgeline.storage import removing

        return removing.clean(self.storage, self._coordinator.tidy)

    @operation(GET, "/status")
    def status(self, sweep: str | None = None) -> SweepStatus:
        """How far a sweep has come."""
        return self._statuses.of_sweep(sweep)

    @operation(GET, "/sweeps")
    def sweeps(self, limit: Annotated[int, Field(ge=1, le=MOST_SWEEPS)] = 20) -> list[SweepStatus]:
        """The latest sweeps, newest first."""
        return self._statuses.latest(limit)

    @operation(GET, "/find-sweeps")
    def find_sweeps(
        self,
        words: Annotated[str, Field(max_length=MOST_SEARCHED)] = "",
        skip: Annotated[int, Field(ge=0, lt=2**31)] = 0,
        limit: Annotated[int, Field(ge=1, le=MOST_SWEEPS)] = 20,
    ) -> list[ListedSweep]:
        """Newest first, the sweeps that have each of the words in their name, id, owner, tags, models or machines."""
        return self._statuses.listed(words, skip=skip, limit=limit)

    @operation(GET, "/submission")
    def submission(self, sweep: str | None = None) -> Submission:
        """What a sweep asked for, in a form that can be queued again."""
        from ridgeline.measure.planning.spec import Submission

        stored = self.storage.sweep(sweep)
        if "models" not in stored.spec or not stored.files:
            raise RidgelineError(f"{stored.name} cannot be run again here: the lab does not have its models.")
        return Submission.model_validate({"spec": stored.spec, "files": stored.files})

    @operation(GET, "/results")
    def results(self, sweep: str | None = None) -> list[Result]:
        """A sweep's results so far. The default is your latest sweep."""
        return self.storage.results(sweep)

    @operation(GET, "/result")
    def result(self, result_id: str) -> Result:
        """One result, by its id or the start of it."""
        return self.storage.result(result_id)

    @operation(GET, "/model-results")
    def model_results(self, model: str) -> list[Result]:
        """The newest result of a model, by name or hash, for each device and settings over all sweeps."""
        return self.storage.model_results(model)

    @operation(GET, "/model-history")
    def model_history(self, model: str) -> list[Result]:
        """Every result of a model, by name or hash, oldest first. Experiments, replays and logs are left out."""
        return self.storage.model_history(model)

    @operation(GET, "/output-sketch")
    def output_sketch(self, result_id: str) -> OutputSketch | None:
        """What `check` compares a new file's outputs with, if the result has it."""
        return self.storage.output_sketch(result_id)

    @operation(GET, "/job")
    def job(self, result_id: str) -> Job:
        """What a result's trials were asked to do: their files, inputs and settings."""
        return self.storage.job(result_id)

    @operation(POST, "/missing-files")
    def missing_files(self, submission: Submission) -> list[str]:
        """The names of a sweep's models and samples that the lab does not have."""
        store = self.storage.models
        return [name for name, files in submission.files.items() if not all(store.has(f.sha256) for f in files.files)]

    @operation(POST, "/stored-logs")
    def stored_logs(self, endings: Sequence[str]) -> list[StoredLog]:
        """The runs of other tools whose ids end in these digits."""
        from ridgeline.storage.importing import stored_logs

        return stored_logs(self.storage.database, endings)

    @operation(POST, "/trials")
    def trials(self, result_ids: Sequence[str], raw: bool = False) -> list[Trial]:
        """The trials behind results; with `raw`, every call's time too."""
        return self.storage.trials(result_ids, raw)

    @operation(GET, "/layers")
    def layers(self, result_id: str) -> list[LayerRow]:
        """What the runtime really ran, from a result's profile."""
        return self.storage.layers(result_id)

    @operation(GET, "/ceilings")
    def ceilings(self, sweep: str | None = None) -> list[CeilingRow]:
        """Every current ceiling; or with `sweep`, those that it measured."""
        return self.storage.ceilings(sweep)

    @operation(GET, "/known-devices")
    def known_devices(self) -> list[KnownDevice]:
        """Every device in the database, with its price. Unlike `machines`, it has those of bundles and logs."""
        from ridgeline.storage import machines

        with self.storage.database.read() as connection:
            return machines.known_devices(connection)

    @operation(POST, "/price")
    def price(
        self,
        machine: str,
        device: str | None = None,
        per_hour: float | None = None,
        purchase: float | None = None,
        years: float | None = None,
        per_kwh: float | None = None,
        watts: float | None = None,
        clear: bool = False,
    ) -> list[KnownDevice]:
        """Set what a machine or one of its devices costs: `per_hour`, or a `purchase` that lasts so many `years`."""
        from ridgeline.storage import machines

        price = machines.price_from(
            per_hour=per_hour, purchase=purchase, years=years, per_kwh=per_kwh, watts=watts, clear=clear
        )
        with self.storage.database.write() as connection:
            return machines.set_price(connection, machine, device, price)

    @operation(GET, "/lessons")
    def lessons(self, device_id: str) -> list[TrainingSample]:
        """A device's measured points, as `predict` learns from them."""
        from ridgeline.storage.measurements import samples_of

        with self.storage.database.read() as connection:
            return samples_of(connection, device_id)

    @operation(GET, "/probe-failures")
    def probe_failures(self) -> list[ProbeFailure]:
        """The probes that failed the last time that they ran."""
        return self.storage.probe_failures()

    @operation(POST, "/view")
    def view(self, name: str, sweeps: Sequence[str] = ()) -> Table:
        """A whole SQL view, or the part that bears on some sweeps."""
        return self.storage.view(name, sweeps)

    @operation(POST, "/query")
    def query(self, sql: str) -> Table:
        """Run one read-only SQL statement."""
        return self.storage.query(sql)

    @operation(POST, "/export")
    def export(self, sweeps: Sequence[str] = (), anonymize: bool = False) -> Tables:
        """The rows of a bundle: some sweeps with their ceilings, or with none named, everything."""
        from ridgeline.storage.exporting import exported

        return {name: list(rows) for name, rows in exported(self.storage.database, sweeps, anonymize)}

    # These take several requests, or use local files.

    def plan(self, spec: SweepSpec) -> list[Point]:
        """The points that the sweep would measure. Runs and stores nothing."""
        plan = plan_of(spec)
        return plan.points(self.machines_for(plan.runtimes))

    def sweep(self, spec: SweepSpec, on_progress: OnProgress = ignore) -> list[Result]:
        """Measure, and return the results."""
        if isinstance(spec, str | os.PathLike):
            raise RidgelineError(f"A sweep takes a spec: write ridgeline.SweepSpec(models=[{os.fspath(spec)!r}]).")
        with self.about_to_measure():
            sweep_id = self.submit(spec).id
            self.wait(sweep_id, on_progress)
        return self.results(sweep_id)

    def about_to_measure(self) -> contextlib.AbstractContextManager[None]:
        """For a block that submits a sweep and waits for it. A local lab looks for its devices meanwhile."""
        return contextlib.nullcontext()

    def send_model(self, reference: str) -> ModelFiles:
        """Give the lab a model from this computer, for a Submission to name."""
        from ridgeline.formats.sources import open_model  # loads onnx

        source = open_model(reference)
        for file in source.files.files:
            self.upload(file, source.paths[file.path])
        return source.files

    def machines_for(self, runtimes: frozenset[str] | None) -> list[Machine]:
        """As `machines`, but it may leave out other runtimes."""
        return self.machines()

    def bundle(self, sweeps: Sequence[str] = (), anonymize: bool = False, compress: bool = True) -> Iterator[bytes]:
        """A bundle's bytes, in chunks. Unlike `export`, it never holds all the rows."""
        from ridgeline.storage import bundles, exporting

        return bundles.write_bundle(exporting.exported(self.storage.database, sweeps, anonymize), compress)

    def download(self, file: HashedFile) -> Iterator[bytes]:
        """The bytes of a file that the lab has, in chunks."""
        return self.storage.models.chunks(file.sha256)

    def restore_file(self, file: IO[bytes], name: str = "The file") -> Imported:
        """Add a bundle of any size from a file that can seek, all or none. `name` is what messages call it."""
        from ridgeline.storage import importing

        return importing.restore_file(self.storage.database, file, name, relabel=False)

    def submit(self, spec: SweepSpec) -> SweepStatus:
        """Send the models that the lab lacks, and queue the sweep."""
        return self.status(self._coordinator.submit(plan_of(spec)))

    def upload(self, file: HashedFile, path: Path) -> None:
        """Give the lab a file, unless it has one with this hash."""
        self.storage.models.add(file, path)

    def restore(self, tables: Tables, relabel: bool = False) -> Imported:
        """Add a bundle's rows, all or none. With `relabel`, they replace earlier imports of the same logs."""
        from ridgeline.storage import importing

        return importing.restore(self.storage.database, tables, relabel)

    @abstractmethod
    def wait(self, sweep: str | None = None, on_progress: OnProgress = ignore) -> SweepStatus:
        """Return when the sweep has ended. A local lab measures only during this call."""

    def close(self) -> None:
        """Release connections."""
        self.storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
