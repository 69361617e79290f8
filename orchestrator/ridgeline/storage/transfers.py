"""Moves a bundle's rows out of the database and into it."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from ridgeline.errors import RidgelineError
from ridgeline.records import CeilingRow, Imported, Result, StoredLog, Tables, Trial
from ridgeline.storage.lookup import find_sweep
from ridgeline.storage.privacy import anonymize, shareable
from ridgeline_db import transfer, views
from ridgeline_db.database import OUTAGES, Database, first_line
from ridgeline_db.reads import where_in
from ridgeline_db.schema import points, trials

# What a row with a missing key, a wrong type or a broken reference raises on its way in.
DAMAGE = (ValueError, LookupError, TypeError, ArithmeticError, sa.exc.StatementError)


def _restore(connection: sa.Connection, tables: Tables, relabel: bool) -> Imported:
    """Everything is read back as records before the transaction ends, so that no later command meets a bad row."""
    tables = dict(tables)  # rows may be added to it
    point_ids = [row["id"] for row in tables.get("points", ())]
    specs = [row["spec"] for row in tables.get("sweeps", ())]
    TypeAdapter(list[dict[str, Any]]).validate_python(specs)
    figures = [row.get("figures") for row in tables.get("summaries", ())]
    TypeAdapter(list[dict[str, float] | None]).validate_python(figures, strict=True)
    replaced = point_ids if relabel else transfer.imported_since(connection, tables)
    transfer.forget_imported(connection, replaced, tables)
    added = transfer.load(connection, tables)
    if relabel:
        transfer.renew_sweeps(connection, tables)

    def read_back(query: sa.Select[Any], point_id: sa.Column[Any]) -> list[dict[str, Any]]:
        return [dict(row) for row in where_in(connection, query, point_id, point_ids)]

    TypeAdapter(list[Trial]).validate_python(read_back(views.result_trials, trials.c.point_id))
    result_rows = read_back(views.results.order_by(points.c.position), points.c.id)
    ceiling_rows = read_back(views.all_ceilings, points.c.id)
    return Imported(
        results=TypeAdapter(list[Result]).validate_python([Result.fields_in(row) for row in result_rows]),
        ceilings=TypeAdapter(list[CeilingRow]).validate_python(ceiling_rows),
        added=len(added),
    )


class Transfers:
    def __init__(self, database: Database) -> None:
        self._database = database

    def export(self, sweeps: Sequence[str], anonymous: bool) -> Tables:
        with self._database.read() as connection:
            sweep_ids = [find_sweep(connection, sweep).id for sweep in sweeps]
            tables = shareable(transfer.dump(connection, sweep_ids))
        if anonymous:
            anonymize(tables)
        return tables

    def stored_logs(self, endings: Sequence[str]) -> list[StoredLog]:
        with self._database.read() as connection:
            rows = transfer.imported_points(connection, endings)
        return [
            StoredLog(
                key=row["id"].partition("_")[2],
                sweep_id=row["sweep_id"],
                sweep=row["sweep"],
                sweep_size=row["sweep_size"],
                measured_at=row["measured_at"],
                model=row["model"],
                machine=row["machine"] or None,
                device=row["device"],
                batch=row["settings"].get("batch"),
                precision=row["settings"].get("precision"),
            )
            for row in rows
        ]

    def restore(self, tables: Tables, relabel: bool) -> Imported:
        try:
            with self._database.write() as connection:
                return _restore(connection, tables, relabel)
        except OUTAGES:
            raise
        except DAMAGE as error:
            why = first_line(getattr(error, "orig", error))
            raise RidgelineError(f"The bundle is damaged, and nothing was imported: {why}") from None
