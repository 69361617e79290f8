"""Plans the points that an optimization adds to its sweep as it goes, and queues them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from ridgeline.core.axes import SWEPT_AXES, asking_for
from ridgeline.core.errors import RidgelineError
from ridgeline.core.records import Machine
from ridgeline.measure.planning.binder import SweepFiles, binder_of
from ridgeline.measure.planning.plan import Plan, Point, bind
from ridgeline.measure.planning.spec import HELD_OUT, Submission, parse_spec
from ridgeline.storage import queue
from ridgeline.storage.lookup import StoredSweep
from ridgeline.storage.model_store import ModelStore
from ridgeline_db.schema import new_id

# Only the submission had these, so later points take them from the first.
TIMED_WHEN_SUBMITTED = ("preprocess_ms", "preprocess_machine", "jpeg_ms")


class Planner:
    """For one machine. It opens the sweep's files only if a point is asked for."""

    def __init__(self, sweep: StoredSweep, store: ModelStore, machine: Machine) -> None:
        self._sweep_id, self.store, self.machine = sweep.id, store, machine
        self._submission = Submission.model_validate({"spec": sweep.spec, "files": sweep.files})
        self._held_out = self._submission.on_share(HELD_OUT)
        self.spec = self._submission.spec
        self.has_shares = self._held_out is not self._submission

    @cached_property
    def files(self) -> SweepFiles:
        return SweepFiles.uploaded(self._submission, self.store)

    @cached_property
    def _held_out_files(self) -> SweepFiles:
        return SweepFiles.uploaded(self._held_out, self.store)

    def point(self, device_id: str, settings: Mapping[str, Any], held_out: bool = False) -> Point | None:
        """None if it cannot run there."""
        submission, files = (self._held_out, self._held_out_files) if held_out else (self._submission, self.files)
        values = submission.spec.as_plain_sweep().model_dump(exclude={axis.name for axis in SWEPT_AXES})
        place = {"machine": [self.machine.name], "device": [device_id], "label": {}, "option": settings["options"]}
        spec = parse_spec(values | asking_for(settings) | place)
        try:
            binder_of(spec.kind).check_flags(spec)
            plan = Plan(submission.model_copy(update={"spec": spec}), files, bind(spec, files))
            return next((point for point in plan.points([self.machine]) if not point.refusal), None)
        except RidgelineError:
            return None

    def hold(self, connection: sa.Connection, points: Sequence[Point], first_id: str) -> list[dict[str, Any]]:
        """Adds them to the queue, where they wait to be opened. Returns their rows."""
        first = queue.as_planned(connection, first_id)
        timed = {name: first["job"].get(name) for name in TIMED_WHEN_SUBMITTED}
        held, rows = {"model_location": first["model_location"], "open": False, "skipped": ""}, []
        for point in points:
            notes = list(dict.fromkeys(first["notes"] + point.notes))
            whole = replace(point, job=replace(point.job, **timed), notes=notes)
            rows.append(whole.row(new_id("res"), self._submission) | held)
        queue.add_points(connection, self._sweep_id, rows)
        return rows
