"""Registers machines, puts sweeps in the queue, cancels them and resumes them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

import sqlalchemy as sa

from ridgeline.core.errors import RidgelineError
from ridgeline.core.owners import asker
from ridgeline.core.records import Machine
from ridgeline.core.sweeps import TidiedCache
from ridgeline.measure import calibrating, optimizing, searching
from ridgeline.measure.calibrating import CalibrationSpec, binding_key, conditions, expand_calibration
from ridgeline.measure.planning.plan import Plan, Point
from ridgeline.measure.planning.spec import Submission
from ridgeline.storage import machines, measurements, queue
from ridgeline.storage.lookup import CALIBRATION, find_sweep, find_sweep_to_change
from ridgeline.storage.model_store import ModelStore
from ridgeline.storage.storage import Storage
from ridgeline_agents.protocol.devices import Host, device_id
from ridgeline_agents.protocol.enums import Transport
from ridgeline_agents.protocol.tasks import TidyRequest
from ridgeline_db.schema import new_id

# The most of a model's name that goes into its sweep's.
NAME_CHARS = 30


def register(connection: sa.Connection, host: Host, transport: Transport) -> Machine:
    """A ceiling that was measured under another driver or runtime stops being current."""
    for device in host.devices:
        today = {binding_key(binding): conditions(device, binding) for binding in device.bindings}
        measurements.retire_stale(connection, device_id(host.id, device.key), today)
    return machines.register(connection, host, transport)


def _default_name(model: str, sweep_id: str) -> str:
    """The last telling word of the model's name, and enough of the id to tell sweeps of one model apart."""
    without_suffix = re.sub(r"\.\w+$", "", model)
    telling = [word for word in re.findall(r"[\w-]+", without_suffix) if word not in ("model", "onnx")]
    word = telling[-1] if telling else "sweep"
    return f"{word[:NAME_CHARS]}-{sweep_id[4:8]}"


def _add_sweep(connection: sa.Connection, store: ModelStore, submission: Submission, points: Sequence[Point]) -> str:
    spec = submission.spec
    sweep_id = new_id("swp")
    tags = None if submission.purpose else spec.tag or None
    sweep = {"id": sweep_id, "name": spec.name or _default_name(spec.models[0], sweep_id), "tags": tags}
    asked = submission.model_dump(mode="json", include={"spec", "files", "owner", "purpose"})
    rows = [point.row(new_id("res"), submission) for point in points]
    probes = calibrating.lacking(measurements.probes_done(connection), points) if spec.calibrate else []
    queue.add_sweep(connection, sweep | asked, rows + [probe.row(new_id("prb")) for probe in probes])

    refused = {row["id"]: point for row, point in zip(rows, points, strict=True) if point.refusal}
    for queued in queue.open_points(connection, sweep_id) if refused else ():
        if point := refused.get(queued.id):
            queue.save(connection, queued.closed(point.refused_as, point.refusal))
    if spec.optimize:
        optimizing.begin(connection, [row["id"] for row in rows], list(refused))
    for machine in {point.machine.id: point.machine for point in points}.values() if spec.search else ():
        if spec.optimize:
            optimizing.advance(connection, store, find_sweep(connection, sweep_id), machine)
        else:
            queue.hold(connection, sweep_id, machine.id)
            searching.advance_search(connection, sweep_id, machine.id, spec)
    return sweep_id


class Coordinator(ABC):
    """Of this machine alone, or of a served lab's members. A method that makes or changes a sweep returns its id."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._database = storage.database
        self._models = storage.models

    @abstractmethod
    def machines(self, runtimes: frozenset[str] | None = None) -> list[Machine]:
        """With `runtimes`, it may leave out the others."""

    @abstractmethod
    def tidy(self, request: TidyRequest) -> list[TidiedCache]:
        """Have every machine drop these from its cache: now, or else as soon as it can."""

    @abstractmethod
    def wake(self, cancelled: str | None = None) -> None:
        """Have idle machines ask the queue again, and stop the running trials of the sweep that was `cancelled`."""

    def pause(self, name: str, paused: bool) -> Machine:
        raise RidgelineError("Only the machines of a served lab can be paused.")

    def forget(self, name: str) -> Machine:
        raise RidgelineError("Only the machines of a served lab can be forgotten.")

    def submit(self, plan: Plan) -> str:
        """Mistakes show before any file is copied."""
        points = plan.points(self.machines(plan.runtimes))
        for file, path in plan.paths.items():
            self._models.add(file, path)
        if plan.paths:  # An upload's are laid out already. It may also name files that it does not use.
            for name, model_files in plan.submission.files.items():
                self._models.assemble(name, model_files)
        if plan.spec.search and not plan.spec.optimize:
            with self._database.read() as connection:
                points = searching.with_predictions(connection, self._models, points, plan.spec)
        with self._database.write() as connection:
            sweep_id = _add_sweep(connection, self._models, plan.submission, points)
        self.wake()
        return sweep_id

    def calibrate(self, spec: CalibrationSpec) -> str:
        probes = expand_calibration(spec, self.machines(spec.runtimes))
        sweep_id, who = new_id("swp"), asker.get()
        sweep = {"id": sweep_id, "name": f"calibration-{sweep_id[4:8]}", "source": CALIBRATION}
        asked = {"spec": spec.model_dump(mode="json"), "owner": who.name if who else None}
        with self._database.write() as connection:
            queue.add_sweep(connection, sweep | asked, [probe.row(new_id("prb")) for probe in probes])
        self.wake()
        return sweep_id

    def cancel(self, sweep: str | None) -> str:
        with self._database.write() as connection:
            sweep_id = find_sweep_to_change(connection, sweep).id
            queue.cancel(connection, sweep_id, "The sweep was cancelled.")
        self.wake(cancelled=sweep_id)
        return sweep_id

    def resume(self, sweep: str | None) -> str:
        with self._database.write() as connection:
            sweep_id = find_sweep_to_change(connection, sweep).id
            queue.reopen(connection, sweep_id)
        self.wake()
        return sweep_id
