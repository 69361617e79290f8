"""The part of a lab that is its database: submitting and reading. It starts nothing."""

from __future__ import annotations

import contextlib
import math
from abc import abstractmethod
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from ridgeline.errors import RidgelineError, choices
from ridgeline.home import home
from ridgeline.lab.interface import Lab
from ridgeline.records import (
    CeilingRow,
    Imported,
    LayerRow,
    ProbeFailure,
    Result,
    SweepState,
    SweepStatus,
    Table,
    Trial,
    describe_probe_failures,
)
from ridgeline.storage.database import open_database
from ridgeline.storage.model_store import ModelStore
from ridgeline.sweeps.stopping import time_left_s
from ridgeline.text import printable
from ridgeline_agents.cache.store import read_chunks
from ridgeline_agents.protocol.files import HashedFile
from ridgeline_db import calibrations, queue, readonly, reads
from ridgeline_db.database import OUTAGES, first_line
from ridgeline_db.schema import DatabaseError
from ridgeline_db.views import VIEWS

if TYPE_CHECKING:
    from ridgeline.storage.bundles import Tables
    from ridgeline.sweeps.calibration import CalibrationSpec
    from ridgeline.sweeps.submission import Submission

# Databases limit the parameters of one statement.
IDS_PER_QUERY = 5000
# The most results that a chart of one model over time shows.
HISTORY = 2000


def _plain(value: Any) -> Any:
    """A value from a user's query, as JSON can hold it."""
    if isinstance(value, bytes | datetime):
        return value.hex() if isinstance(value, bytes) else value.isoformat()
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else _plain(float(value))
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if isinstance(value, int | dict | None) else str(value)


def _probe_failure(outcome: sa.RowMapping) -> ProbeFailure:
    probe, runtime = outcome["probe"], outcome["settings"].get("runtime")
    # Databases up to revision 0007 hold reasons that begin by naming the probe.
    reason = (outcome["reason"] or outcome["status"]).removeprefix(f"The probe {probe} on {runtime}: ")
    return ProbeFailure(outcome["device_id"], outcome["device"], runtime, probe, reason)


def _probe_troubles(connection: sa.Connection, sweep_id: str) -> list[str]:
    """Failures, and ceilings that were measured under load."""
    outcomes = calibrations.probe_outcomes(connection, sweep_id)
    return describe_probe_failures([_probe_failure(outcome) for outcome in outcomes if outcome["reason"]])


class StoredLab(Lab):
    def __init__(self) -> None:
        self.home = home()
        self.model_store = ModelStore(self.home / "models")
        self.database = open_database(self.home)

    def close(self) -> None:
        self.database.close()

    def upload(self, file: HashedFile, path: Path) -> None:
        if not self.model_store.has(file.sha256):
            with contextlib.closing(self.model_store.arrival(file.sha256, file.size)) as arrival:
                for chunk in read_chunks(path):
                    arrival.write(chunk)
                arrival.finish()

    def enqueue(self, submission: Submission) -> SweepStatus:
        from ridgeline.coordinator.recording import add_sweep
        from ridgeline.sweeps.binding import bind, check_size
        from ridgeline.sweeps.plan import expand

        check_size(submission.spec)
        points = expand(
            bind(submission.spec, self.model_store.sweep_files(submission)), self.machines_for(submission.runtimes)
        )
        with self.database.write() as connection:
            sweep_id = add_sweep(connection, submission, points)
        return self._changed(sweep_id)

    def calibrate(self, spec: CalibrationSpec) -> SweepStatus:
        from ridgeline.coordinator.recording import add_calibration
        from ridgeline.sweeps.calibration import expand_calibration

        probes = expand_calibration(spec, self.machines_for(spec.runtimes))
        with self.database.write() as connection:
            sweep_id = add_calibration(connection, spec, probes)
        return self._changed(sweep_id)

    def ceilings(self, sweep: str | None = None) -> list[CeilingRow]:
        with self.database.read() as connection:
            found = (
                calibrations.of_sweep(connection, self._find(connection, sweep)["id"])
                if sweep
                else calibrations.current(connection)
            )
        return [CeilingRow(**row) for row in found]

    def probe_failures(self) -> list[ProbeFailure]:
        with self.database.read() as connection:
            outcomes = calibrations.probe_outcomes(connection)
        latest = {(row["device_id"], row["settings"].get("runtime"), row["probe"]): row for row in outcomes}
        return [_probe_failure(row) for row in latest.values() if row["status"] != "ok"]

    def cancel(self, sweep: str | None = None) -> SweepStatus:
        from ridgeline.coordinator.recording import cancel

        with self.database.write() as connection:
            found = self._find(connection, sweep)
            cancel(connection, found["id"], "The sweep was cancelled.")
        return self._changed(found["id"])

    def resume(self, sweep: str | None = None) -> SweepStatus:
        with self.database.write() as connection:
            found = self._find(connection, sweep)
            queue.reopen(connection, found["id"])
        return self._changed(found["id"])

    def _changed(self, sweep_id: str) -> SweepStatus:
        """Called after a sweep's points were opened or closed."""
        return self.status(sweep_id)

    def _find(self, connection: sa.Connection, sweep: str | None) -> sa.RowMapping:
        found = reads.find_sweeps(connection, sweep and printable(sweep), 2)
        if not found and sweep is None:
            raise RidgelineError("There are no sweeps yet. Try: ridgeline sweep builtin:resnet18")
        if not found:
            raise RidgelineError(f"There is no sweep {sweep}. `ridgeline status` lists them.")
        if sweep is not None and len(found) > 1 and found[0]["name"] != sweep:
            raise RidgelineError(f"Several sweeps begin with {sweep}. Give more of the id.")
        return found[0]

    @abstractmethod
    def _unfinished(self, sweep: sa.RowMapping, machines: reads.Rows) -> tuple[SweepState, list[str]]:
        """The state of a sweep with open points on `machines`, and what it is waiting for."""

    def _status(self, connection: sa.Connection, sweep: sa.RowMapping) -> SweepStatus:
        rows = reads.progress(connection, sweep["id"])
        counted = [row for row in rows if not row["probes"]] or rows
        points, still_open, ok, trials = (
            sum(row[name] for row in counted) for name in ("points", "open", "ok", "trials")
        )
        unfinished = list({row["id"]: row for row in rows if row["open"]}.values())
        state, waiting_for = (
            self._unfinished(sweep, unfinished)
            if unfinished
            else (SweepState.CANCELLED if sweep["cancelled"] else SweepState.DONE, [])
        )
        return SweepStatus(
            sweep["id"],
            sweep["name"],
            state,
            sweep["created_at"],
            points,
            points - still_open,
            ok,
            trials,
            sum(row["spent_s"] for row in rows),
            time_left_s(sweep["spec"], rows) if unfinished else 0.0,
            sweep["owner"],
            waiting_for,
            sweep["source"],
            reads.skipped(connection, sweep["id"]) if sweep["spec"].get("search") else {},
            sum(row["open"] for row in rows if row["probes"]),
            _probe_troubles(connection, sweep["id"]) if any(row["probes"] for row in rows) else [],
        )

    def status(self, sweep: str | None = None) -> SweepStatus:
        with self.database.read() as connection:
            return self._status(connection, self._find(connection, sweep))

    def submission(self, sweep: str | None = None) -> Submission:
        from ridgeline.sweeps.submission import Submission

        with self.database.read() as connection:
            found = self._find(connection, sweep)
        if "models" not in found["spec"] or not found["files"]:
            raise RidgelineError(f"{found['name']} cannot be run again here: the lab does not have its models.")
        return Submission(spec=found["spec"], files=found["files"])

    def sweeps(self, limit: int = 20) -> list[SweepStatus]:
        with self.database.read() as connection:
            return [self._status(connection, sweep) for sweep in reads.find_sweeps(connection, None, limit, every=True)]

    def results(self, sweep: str | None = None) -> list[Result]:
        with self.database.read() as connection:
            return [
                Result.from_row(row) for row in reads.sweep_results(connection, self._find(connection, sweep)["id"])
            ]

    def result(self, result_id: str) -> Result:
        with self.database.read() as connection:
            found = reads.find_results(connection, printable(result_id))
        if len(found) != 1:
            raise RidgelineError(f"{'Several results begin' if found else 'No result begins'} with {result_id}.")
        return Result.from_row(found[0])

    def model_results(self, model: str) -> list[Result]:
        with self.database.read() as connection:
            return [Result.from_row(row) for row in reads.model_results(connection, printable(model))]

    def trials(self, result_ids: Sequence[str], raw: bool = False) -> list[Trial]:
        with self.database.read() as connection:
            return [
                Trial(**row)
                for start in range(0, len(result_ids), IDS_PER_QUERY)
                for row in reads.result_trials(connection, result_ids[start : start + IDS_PER_QUERY], raw)
            ]

    def layers(self, result_id: str) -> list[LayerRow]:
        with self.database.read() as connection:
            return [LayerRow(**row) for row in reads.result_layers(connection, printable(result_id))]

    def model_history(self, model: str) -> list[Result]:
        with self.database.read() as connection:
            return [Result.from_row(row) for row in reads.model_history(connection, printable(model), HISTORY)]

    def view(self, name: str, sweeps: Sequence[str] = ()) -> Table:
        if name not in VIEWS:
            raise RidgelineError(f"There is no view {name}. {choices(name, VIEWS)}")
        with self.database.read() as connection:
            columns, rows = reads.view_rows(connection, name, [self._find(connection, sweep)["id"] for sweep in sweeps])
        return Table(columns, [[_plain(value) for value in row] for row in rows])

    def export(self, sweeps: Sequence[str] = (), anonymize: bool = False) -> Tables:
        from ridgeline.storage.bundles import shareable
        from ridgeline_db import transfer

        with self.database.read() as connection:
            return shareable(
                transfer.dump(connection, [self._find(connection, sweep)["id"] for sweep in sweeps]), anonymize
            )

    def restore(self, tables: Tables, relabel: bool = False) -> Imported:
        from ridgeline.storage.restoring import restore

        try:
            with self.database.write() as connection:
                return restore(connection, tables, relabel)
        except OUTAGES:
            raise
        except (ValueError, LookupError, TypeError, ArithmeticError, sa.exc.StatementError) as error:
            why = first_line(getattr(error, "orig", error))
            raise RidgelineError(f"The bundle is damaged, and nothing was imported: {why}") from None

    def query(self, sql: str) -> Table:
        try:
            columns, rows = readonly.query(self.database, sql)
        except DatabaseError as error:
            raise RidgelineError(str(error)) from None
        return Table(columns, [[_plain(value) for value in row] for row in rows])
