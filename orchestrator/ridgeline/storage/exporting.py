"""Reads the rows of some sweeps for a bundle, a few at a time, and takes out what is private."""

import base64
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ridgeline.core.home import home
from ridgeline.storage.anonymity import Anonymizer
from ridgeline.storage.bundles import Row, TableRows
from ridgeline.storage.lookup import ceilings_sweep, find_sweep
from ridgeline_db.database import Database, where_in
from ridgeline_db.schema import POINT_TABLES, devices, environments, machines, measured_ceilings, points, sweeps, trials

# How many rows a driver holds at once. A trial's can be a megabyte.
ROWS_AT_ONCE = 50
# A user's home folder on Linux, macOS or Windows.
HOME_FOLDERS = r"(?:/home|/Users)/[^/\s'\"]+|/root\b|[A-Za-z]:[\\/]+Users[\\/]+[^\\/]+"


def _rows(
    connection: sa.Connection, column: sa.Column[Any], ids: Collection[str], *conditions: sa.ColumnElement[bool]
) -> Iterator[Row]:
    """The rows of the column's table in which it is one of `ids`."""
    query = column.table.select().where(*conditions).execution_options(yield_per=ROWS_AT_ONCE)
    for row in where_in(connection, query, column, sorted(ids)):
        yield {name: value for name, value in row.items() if value is not None}


class Privacy:
    """Cleans rows one at a time. `machines` are the rows of every machine in the bundle."""

    def __init__(self, machines: Iterable[Row], anonymous: bool) -> None:
        own_folders = [re.escape(str(path)) for path in (home(), Path.home()) if len(path.parts) > 1]
        self._folders = re.compile("|".join([*own_folders, HOME_FOLDERS]))
        self._anonymizer = Anonymizer(machines) if anonymous else None

    def _as_json(self, value: Any) -> Any:
        """A copy with no home paths. An infinite number, which JSON cannot hold, becomes unknown."""
        match value:
            case dict():
                return {name: self._as_json(item) for name, item in value.items()}
            case list():
                return [self._as_json(item) for item in value]
            case str():
                return self._folders.sub("~", value)
            case float() if not math.isfinite(value):
                return None
            case bytes():
                return base64.b64encode(value).decode()
            case datetime():
                return value.isoformat()
        return value

    def clean(self, table: str, row: Row) -> Row:
        """Its job, which could run, stays behind."""
        cleaned: Row = self._as_json({column: value for column, value in row.items() if column != "job"})
        if self._anonymizer:
            self._anonymizer.anonymize(table, cleaned)
        return cleaned


def _tables(database: Database, sweep_ids: Sequence[str], anonymous: bool) -> TableRows:
    """Some sweeps with their devices' current ceilings; or with none named, everything. Take the tables in order.

    The probes behind those ceilings go in a sweep made for them, so that their own sweep stays home.
    """
    with database.read() as connection:
        sweep_ids = sorted(set(sweep_ids or connection.scalars(sa.select(sweeps.c.id))))
        chosen = where_in(connection, sa.select(points.c.id, points.c.device_id), points.c.sweep_id, sweep_ids)
        device_of = {row["id"]: row["device_id"] for row in chosen}
        device_ids = set(device_of.values())
        device_rows = list(_rows(connection, devices.c.id, device_ids))
        machine_rows = list(_rows(connection, machines.c.id, {row["machine_id"] for row in device_rows}))
        is_current = measured_ceilings.c.current == sa.true()
        ceilings = list(_rows(connection, measured_ceilings.c.device_id, device_ids, is_current))
        probe_ids = {row["point_id"] for row in ceilings} - device_of.keys()
        point_ids = [*device_of, *probe_ids]

        sweep_rows = _rows(connection, sweeps.c.id, sweep_ids)
        point_rows = _rows(connection, points.c.id, device_of)
        if probe_ids:
            keeper_id = "swp_" + min(probe_ids).partition("_")[2]  # the same for every export of these probes
            keeper = ceilings_sweep(keeper_id, min(row["measured_at"] for row in ceilings))
            probes = (probe | {"sweep_id": keeper_id} for probe in _rows(connection, points.c.id, probe_ids))
            sweep_rows, point_rows = chain(sweep_rows, [keeper]), chain(point_rows, probes)

        privacy = Privacy(machine_rows, anonymous)

        def cleaned(table: sa.Table, rows: Iterable[Row]) -> tuple[str, Iterator[Row]]:
            return table.name, (privacy.clean(table.name, row) for row in rows)

        yield cleaned(sweeps, sweep_rows)
        yield cleaned(points, point_rows)
        for table in POINT_TABLES:
            yield cleaned(table, _rows(connection, table.c.point_id, point_ids))
        # Environments are looked up after trials, which may still be arriving.
        used = where_in(connection, sa.select(trials.c.environment_id).distinct(), trials.c.point_id, point_ids)
        yield cleaned(environments, _rows(connection, environments.c.id, {row["environment_id"] for row in used}))
        yield cleaned(devices, device_rows)
        yield cleaned(machines, machine_rows)


def exported(database: Database, references: Sequence[str], anonymous: bool) -> TableRows:
    """An unknown sweep is refused at once. The rows are read as they are taken."""
    with database.read() as connection:
        sweep_ids = [find_sweep(connection, reference).id for reference in references]
    return _tables(database, sweep_ids, anonymous)
