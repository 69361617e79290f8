"""Takes a bundle's rows into the database."""

from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from ridgeline.records import CeilingRow, Imported, Result, Trial
from ridgeline.storage.bundles import Tables
from ridgeline_db import transfer, views
from ridgeline_db.schema import points, trials

SPECS = TypeAdapter(list[dict[str, Any]])


def restore(connection: sa.Connection, tables: Tables, relabel: bool) -> Imported:
    """Everything is read back as records before the transaction ends, so that no later command meets a bad row."""
    ids = [row["id"] for row in tables.get("points", ())]
    SPECS.validate_python([row["spec"] for row in tables.get("sweeps", ())])
    if relabel:
        transfer.forget_imported(connection, ids)
    added = transfer.load(connection, tables)

    def read(query: sa.Select[Any], column: sa.Column[Any]) -> list[dict[str, Any]]:
        return [dict(row) for row in transfer.where_in(connection, query, column, ids)]

    TypeAdapter(list[Trial]).validate_python(read(views.result_trials, trials.c.point_id))
    results = TypeAdapter(list[Result]).validate_python(read(views.results.order_by(points.c.position), points.c.id))
    ceilings = TypeAdapter(list[CeilingRow]).validate_python(read(views.all_ceilings, points.c.id))
    return Imported(results, ceilings, len(added))
