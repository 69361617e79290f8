"""An optimization's points: how more are planned and queued as it goes, and what is known of those on one device."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from ridgeline.core.axes import SWEPT_AXES, asking_for
from ridgeline.core.errors import RidgelineError
from ridgeline.core.records import Machine
from ridgeline.core.values import distinct
from ridgeline.decide.ladder import Judge, Ladder, without_quality
from ridgeline.measure import calibrating
from ridgeline.measure.planning.binder import bind, binder_of
from ridgeline.measure.planning.files import SweepFiles
from ridgeline.measure.planning.plan import Plan, Point
from ridgeline.measure.planning.spec import HELD_OUT, Submission, parse_spec
from ridgeline.measure.searching import assessed
from ridgeline.storage import measurements, queue
from ridgeline.storage.lookup import StoredSweep
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.settings import Settings
from ridgeline_db.schema import new_id

# Only the submission had these, so later points take them from the first.
TIMED_WHEN_SUBMITTED = ("preprocess_ms", "preprocess_machine", "jpeg_ms")

# The round that each point is to reach next, by its id.
Rounds = dict[str, int]


def build_of(settings: Mapping[str, Any]) -> list[object]:
    """Equal for the stored settings of one build. Shapes are left out, since they follow from the samples."""
    return [settings[name] for name in vars(Settings())]


class Planner:
    """For one machine. It opens the sweep's files only if a point is asked for."""

    def __init__(self, sweep: StoredSweep, store: ModelStore, machine: Machine) -> None:
        self.sweep_id, self.store, self.machine = sweep.id, store, machine
        self.submission = Submission.model_validate({"spec": sweep.spec, "files": sweep.files})
        self._held_out = self.submission.on_share(HELD_OUT)
        self.spec = self.submission.spec
        self.has_shares = self._held_out is not self.submission

    @cached_property
    def files(self) -> SweepFiles:
        return SweepFiles.uploaded(self.submission, self.store)

    @cached_property
    def _held_out_files(self) -> SweepFiles:
        return SweepFiles.uploaded(self._held_out, self.store)

    def point(self, device_id: str, settings: Mapping[str, Any], held_out: bool = False) -> Point | None:
        """None if it cannot run there."""
        submission, files = (self._held_out, self._held_out_files) if held_out else (self.submission, self.files)
        values = submission.spec.as_plain_sweep().model_dump(exclude={axis.name for axis in SWEPT_AXES})
        place = {"machine": [self.machine.name], "device": [device_id], "label": {}, "option": settings["options"]}
        spec = parse_spec(values | asking_for(settings) | place)
        try:
            binder_of(spec.kind).check_flags(spec)
            plan = Plan(submission.model_copy(update={"spec": spec}), files, bind(spec, files))
            return next((point for point in plan.points([self.machine]) if not point.refusal), None)
        except RidgelineError:
            return None


class DeviceSearch:
    """One device's points, their results and its `ladder`, which the steps replace as they go.

    `left_s` is its share of the time that is left. That allows `spare_trials` more, besides the last measurement.
    """

    def __init__(
        self,
        connection: sa.Connection,
        planner: Planner,
        points: Sequence[Mapping[Any, Any]],
        left_s: float,
        spare_trials: float,
    ) -> None:
        self.connection, self.planner, self.spec = connection, planner, planner.spec
        self.left_s, self.spare_trials = left_s, spare_trials
        first = points[0]
        self.device_id, self.given = first["device_id"], first["settings"]
        self.ladder = codec.from_data(Ladder, first["ladder"])
        self.points = {point["id"]: point for point in points}
        self.results = {each.result_id: each for each in measurements.results_with_ids(connection, list(self.points))}
        self.trials = measurements.trials_of(connection, list(self.results), raw=False)
        self.roof = measurements.roof(connection, self.device_id)
        limits = without_quality(self.spec)
        self.assessed = {key: assessed(connection, result, limits) for key, result in self.results.items()}
        self.judge = Judge(by=self.spec.optimize or "", limits=self.spec.limits, given=self.given, trials=self.trials)

    def again(self, *ids: str) -> Rounds:
        """One more round for each, unless it has failed."""
        going_on = [key for key in ids if key not in self.results or self.results[key].latency_ms]
        return {key: self.points[key].get("rounds", 0) + 1 for key in going_on}

    def calibrate_for(self, point: Point) -> None:
        """A build may have a runtime or a precision whose ceiling the device lacks."""
        if probes := calibrating.lacking(measurements.probes_done(self.connection), [point]):
            queue.add_points(self.connection, self.planner.sweep_id, [probe.row(new_id("prb")) for probe in probes])

    def hold(self, points: Sequence[Point]) -> list[str]:
        """Adds them to the queue, where they wait to be opened. Returns their ids."""
        if not points:
            return []
        first = queue.as_planned(self.connection, self.ladder.first_id)
        timed = {name: first["job"].get(name) for name in TIMED_WHEN_SUBMITTED}
        held, rows = {"model_location": first["model_location"], "open": False, "skipped": ""}, []
        for point in points:
            whole = replace(point, job=replace(point.job, **timed), notes=distinct(first["notes"] + point.notes))
            rows.append(whole.row(new_id("res"), self.planner.submission) | held)
        queue.add_points(self.connection, self.planner.sweep_id, rows)
        self.points |= {row["id"]: row | {"predicted_ms": row["job"]["predicted_ms"]} for row in rows}
        return [row["id"] for row in rows]
