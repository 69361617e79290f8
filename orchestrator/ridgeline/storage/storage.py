"""Opens what a lab keeps, and reads it. Each read takes what a user typed, and answers with records."""

import math
import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ridgeline.core.errors import RidgelineError, choices
from ridgeline.core.point_key import SHARED_FROM
from ridgeline.core.records import CeilingRow, LayerRow, ProbeFailure, Result, Table, Trial
from ridgeline.core.text import printable
from ridgeline.decide.ladder import ladders_in
from ridgeline.storage import measurements
from ridgeline.storage.lookup import CHECK_PURPOSE, StoredSweep, abbreviated_by, find_sweep
from ridgeline.storage.measurements import FIGURES_IN_JSON, SKETCH_KEY, WHOLE_FIGURES, ceiling
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.measurements import OutputSketch
from ridgeline_agents.protocol.tasks import Job
from ridgeline_db import readonly, views
from ridgeline_db.database import Database
from ridgeline_db.schema import DatabaseError, points, summaries, sweeps

# The most results that one model's history holds.
MOST_IN_HISTORY = 5000


def _json_value(value: Any) -> Any:
    """A value from a view or a user's query, as JSON can hold it."""
    match value:
        case bytes():
            return value.hex()
        case datetime():
            return value.isoformat()
        case Decimal() if value.is_finite() and value == int(value):
            return int(value)
        case Decimal():
            return _json_value(float(value))
        case float() if not math.isfinite(value):
            return str(value)
        case list():
            return [_json_value(item) for item in value]
        case int() | float() | dict() | None:
            return value
    return str(value)


def _table(columns: Iterable[str], rows: Iterable[Sequence[Any]]) -> Table:
    return Table(list(columns), [[_json_value(value) for value in row] for row in rows])


def _is_model(name_or_hash: str) -> sa.ColumnElement[bool]:
    text = printable(name_or_hash)
    return (points.c.model == text) | abbreviated_by(points.c.model_sha256, text)


class Storage:
    """A lab's model files, and its database: the one that RIDGELINE_DB names, or else the SQLite file in `home`."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.models = ModelStore(home / "models")
        url = os.environ.get("RIDGELINE_DB") or sa.URL.create("sqlite", database=str(home / "ridgeline.db"))
        try:
            self.database = Database(url, FIGURES_IN_JSON, WHOLE_FIGURES)
        except DatabaseError as error:
            raise RidgelineError(str(error)) from None

    @property
    def is_private(self) -> bool:
        """Whether the database is a file in a folder of this user's."""
        if not self.database.is_sqlite:
            return False
        folder = Path(self.database.url.database or "").absolute().parent
        return not hasattr(os, "getuid") or folder.stat().st_uid == os.getuid()

    def close(self) -> None:
        self.database.close()

    def _results(self, query: sa.Select[Any]) -> list[Result]:
        with self.database.read() as connection:
            return measurements.read_results(connection, query)

    def results(self, sweep: str | None) -> list[Result]:
        with self.database.read() as connection:
            return measurements.results_of_sweep(connection, find_sweep(connection, sweep).id)

    def result(self, result_id: str) -> Result:
        matches = self._results(views.results.where(abbreviated_by(points.c.id, printable(result_id))).limit(2))
        if not matches:
            raise RidgelineError(f"No result begins with {result_id}.")
        if len(matches) > 1:
            raise RidgelineError(f"Several results begin with {result_id}.")
        return matches[0]

    def _is_concluded_of(self, model: str) -> sa.ColumnElement[bool]:
        """Selects a model's results, but of an optimization only its last measurement."""
        with_ladders = self._results(views.results.where(_is_model(model), points.c.ladder.is_not(None)))
        optimizations = {result.sweep_id for result in with_ladders}
        last = [each for ladder in ladders_in(with_ladders) for each in ladder.baseline_and_build]
        return _is_model(model) & (points.c.sweep_id.not_in(optimizations) | points.c.id.in_(last))

    def model_results(self, model: str) -> list[Result]:
        """For each device and settings, the newest result of the model with this name, hash or start of a hash.

        The replays of `check` are left out, since they run other files under this name. An experiment's result counts
        only for work that was swept, where no sweep has the point. Every imported run counts once, since nothing says
        which is the newest.
        """
        run = sa.func.substr(points.c.id, len("res_") + SHARED_FROM + 1)
        same_point = sa.case((points.c.source.is_(None), points.c.device_id + points.c.fingerprint), else_=run)
        is_experiment = sweeps.c.purpose.is_not(None)
        preference = [summaries.c.latency_ms.is_(None), is_experiment, summaries.c.measured_at.desc()]
        place = sa.func.row_number().over(partition_by=same_point, order_by=preference)
        concluded = self._is_concluded_of(model)
        swept = sa.select(points.c.workload).join(sweeps).where(concluded, ~is_experiment).correlate(None)
        ranked = (
            sa.select(points.c.id, place.label("place"))
            .select_from(points.join(summaries).join(sweeps))
            .where(concluded, sweeps.c.purpose.is_distinct_from(CHECK_PURPOSE))
            .where(~is_experiment | points.c.workload.in_(swept))
            .subquery()
        )
        newest = sa.select(ranked.c.id).where(ranked.c.place == 1)
        query = views.results.where(points.c.id.in_(newest))
        return self._results(query.order_by(sweeps.c.created_at, points.c.position))

    def model_history(self, model: str) -> list[Result]:
        """The latest results of users' own sweeps of the model with this name or hash, oldest first."""
        query = views.results.where(self._is_concluded_of(model), sweeps.c.purpose.is_(None), points.c.source.is_(None))
        newest_first = self._results(query.order_by(summaries.c.measured_at.desc()).limit(MOST_IN_HISTORY))
        return newest_first[::-1]

    def output_sketch(self, result_id: str) -> OutputSketch | None:
        with self.database.read() as connection:
            examination = connection.scalar(sa.select(points.c.examination).where(points.c.id == printable(result_id)))
        if not isinstance(examination, dict) or SKETCH_KEY not in examination:
            return None
        try:
            return codec.from_data(OutputSketch, examination[SKETCH_KEY])
        except codec.CodecError as error:
            raise RidgelineError(f"The record of the outputs of {result_id} is damaged: {error}.") from None

    def job(self, result_id: str) -> Job:
        result = self.result(result_id)
        with self.database.read() as connection:
            stored = connection.scalar(sa.select(points.c.job).where(points.c.id == result.result_id))
        if not stored:
            raise RidgelineError(f"{result.short_id} was imported, so this lab has none of its files. Sweep it here.")
        return codec.from_data(Job, stored)

    def trials(self, result_ids: Sequence[str], raw: bool) -> list[Trial]:
        with self.database.read() as connection:
            return measurements.trials_of(connection, result_ids, raw)

    def layers(self, result_id: str) -> list[LayerRow]:
        with self.database.read() as connection:
            return measurements.layers_of(connection, printable(result_id))

    def ceilings(self, sweep: str | None) -> list[CeilingRow]:
        with self.database.read() as connection:
            if not sweep:
                return measurements.current_ceilings(connection)
            query = views.all_ceilings.where(points.c.sweep_id == find_sweep(connection, sweep).id)
            query = query.order_by(points.c.position, ceiling.kind, ceiling.threads, ceiling.value.desc())
            return [CeilingRow(**row) for row in connection.execute(query).mappings()]

    def probe_failures(self) -> list[ProbeFailure]:
        with self.database.read() as connection:
            return measurements.latest_probe_failures(connection)

    def sweep(self, sweep: str | None) -> StoredSweep:
        with self.database.read() as connection:
            return find_sweep(connection, sweep)

    def view(self, name: str, sweep_names: Sequence[str]) -> Table:
        """A whole view, or the part of it that bears on some sweeps. For ceilings, that is those of their devices."""
        if name not in views.VIEWS:
            raise RidgelineError(f"There is no view {name}. {choices(name, views.VIEWS)}")
        query = self.database.views[name]
        with self.database.read() as connection:
            sweep_ids = [find_sweep(connection, sweep).id for sweep in sweep_names]
            if sweep_ids:
                key, column = ("device_id", points.c.device_id) if name == "ceilings" else ("result_id", points.c.id)
                wanted = sa.select(column).where(points.c.sweep_id.in_(sweep_ids)).correlate(None)
                query = query.where(query.selected_columns[key].in_(wanted))
            answer = connection.execute(query)
            return _table(answer.keys(), answer)

    def query(self, sql: str) -> Table:
        try:
            return _table(*readonly.query(self.database, sql))
        except DatabaseError as error:
            raise RidgelineError(str(error)) from None
