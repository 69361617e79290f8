"""The reads that both the coordinator and a lab's callers need. Queries for callers alone are in ridgeline.storage."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from ridgeline_db import views
from ridgeline_db.packing import unpack
from ridgeline_db.schema import points, trials

# The source of a sweep that holds only probes.
CALIBRATION = "calibration"
# Databases limit the parameters of one statement.
IDS_PER_QUERY = 5000


def where_in(
    connection: sa.Connection, query: sa.Select[Any], column: sa.Column[Any], ids: Sequence[str]
) -> Iterator[sa.RowMapping]:
    """The query's rows whose `column` is one of `ids`, however many those are."""
    for start in range(0, len(ids), IDS_PER_QUERY):
        some_ids = ids[start : start + IDS_PER_QUERY]
        yield from connection.execute(query.where(column.in_(some_ids))).mappings()


def sweep_results(connection: sa.Connection, sweep_id: str, machine_id: str | None = None) -> Sequence[sa.RowMapping]:
    query = views.results.where(points.c.sweep_id == sweep_id).order_by(points.c.position)
    if machine_id:
        query = query.where(points.c.machine_id == machine_id)
    return connection.execute(query).mappings().all()


def results_by_id(connection: sa.Connection, result_ids: Sequence[str]) -> list[sa.RowMapping]:
    return list(where_in(connection, views.results, points.c.id, result_ids))


def result_trials(connection: sa.Connection, result_ids: Sequence[str], raw: bool) -> list[dict[str, Any]]:
    """With `raw`, each has its call times too."""
    packed_columns = (trials.c.times_ms, trials.c.warmup_ms) if raw else ()
    query = views.result_trials.add_columns(*packed_columns).order_by(trials.c.point_id, trials.c.round)
    rows = [dict(row) for row in where_in(connection, query, trials.c.point_id, result_ids)]
    for row in rows:
        for column in packed_columns:
            row[column.name] = unpack(row[column.name])
    return rows
