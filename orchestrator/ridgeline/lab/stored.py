"""The part of a lab that is its database: submitting and reading. It starts nothing."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from ridgeline.errors import RidgelineError
from ridgeline.home import home
from ridgeline.lab.interface import Lab, open_models
from ridgeline.records import Result, SweepStatus, Table, Trial
from ridgeline_agents.store import Store, read_chunks
from ridgeline_db import readonly, reads
from ridgeline_db.database import Database
from ridgeline_db.schema import DatabaseError

if TYPE_CHECKING:
    from ridgeline.sweeps.spec import SweepSpec

# Databases limit the parameters of one statement.
IDS_PER_QUERY = 5000


def _plain(value: Any) -> Any:
    """A value from a user's query, as JSON can hold it."""
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


class StoredLab(Lab):
    def __init__(self) -> None:
        self.home = home()
        self.store = Store(self.home / "models")
        url = os.environ.get("RIDGELINE_DB") or sa.URL.create("sqlite", database=str(self.home / "ridgeline.db"))
        try:
            self.database = Database(url)
        except DatabaseError as error:
            raise RidgelineError(str(error)) from None

    def close(self) -> None:
        self.database.close()

    def submit(self, spec: SweepSpec) -> SweepStatus:
        from ridgeline.lab.ledger import add_sweep
        from ridgeline.sweeps.plan import Model, expand

        sources = open_models(spec)
        points = expand(spec, [Model(source.graph, source.bundle) for source in sources], self.machines())
        for source in sources:
            for file in self.store.missing(source.bundle):
                self.store.put(source.bundle, file, read_chunks(source.paths[file.path]))
        named = spec.model_copy(update={"models": [source.name for source in sources]})
        with self.database.write() as connection:
            sweep_id = add_sweep(connection, named, points)
        return self.status(sweep_id)

    def _find(self, connection: sa.Connection, sweep: str | None) -> sa.RowMapping:
        found = reads.find_sweeps(connection, sweep, 2)
        if not found and sweep is None:
            raise RidgelineError("There are no sweeps yet. Try: ridgeline sweep builtin:resnet18")
        if not found:
            raise RidgelineError(f"There is no sweep {sweep}. `ridgeline status` lists them.")
        if sweep is not None and len(found) > 1 and found[0]["name"] != sweep:
            raise RidgelineError(f"Several sweeps begin with {sweep}. Give more of the id.")
        return found[0]

    def _unfinished_state(self, sweep_id: str) -> str:
        return "running"

    def _status(self, connection: sa.Connection, sweep: sa.RowMapping) -> SweepStatus:
        machines = reads.progress(connection, sweep["id"])
        points, still_open, ok, trials, spent_s = (
            sum(machine[name] for machine in machines) for name in ("points", "open", "ok", "trials", "spent_s")
        )
        left_s = None if still_open else 0.0
        if still_open and trials:
            from ridgeline.sweeps.stopping import StoppingRule

            trial_s = spent_s / trials
            point_s = trial_s + StoppingRule.of(sweep["spec"]).left_s(1, trial_s)
            left_s = max(machine["left_s"] + machine["untried"] * point_s for machine in machines)
        state = self._unfinished_state(sweep["id"]) if still_open else "done"
        return SweepStatus(
            sweep["id"],
            sweep["name"],
            state,
            sweep["created_at"],
            points,
            points - still_open,
            ok,
            trials,
            spent_s,
            left_s,
        )

    def status(self, sweep: str | None = None) -> SweepStatus:
        with self.database.read() as connection:
            return self._status(connection, self._find(connection, sweep))

    def sweeps(self, limit: int = 20) -> list[SweepStatus]:
        with self.database.read() as connection:
            return [self._status(connection, sweep) for sweep in reads.find_sweeps(connection, None, limit)]

    def results(self, sweep: str | None = None) -> list[Result]:
        with self.database.read() as connection:
            return [Result(**row) for row in reads.sweep_results(connection, self._find(connection, sweep)["id"])]

    def model_results(self, model: str) -> list[Result]:
        with self.database.read() as connection:
            return [Result(**row) for row in reads.model_results(connection, model)]

    def trials(self, result_ids: Sequence[str], raw: bool = False) -> list[Trial]:
        with self.database.read() as connection:
            return [
                Trial(**row)
                for start in range(0, len(result_ids), IDS_PER_QUERY)
                for row in reads.result_trials(connection, result_ids[start : start + IDS_PER_QUERY], raw)
            ]

    def query(self, sql: str) -> Table:
        try:
            columns, rows = readonly.query(self.database, sql)
        except DatabaseError as error:
            raise RidgelineError(str(error)) from None
        return Table(columns, [[_plain(value) for value in row] for row in rows])
