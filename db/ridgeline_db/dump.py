"""Reads the rows of some sweeps as plain values, a few at a time, so that a database of any size can be exported."""

import base64
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ridgeline_db.reads import CALIBRATION, where_in
from ridgeline_db.schema import (
    devices,
    environments,
    layers,
    machines,
    measured_ceilings,
    points,
    summaries,
    sweeps,
    trials,
)

Row = dict[str, Any]
# The tables whose rows belong to one point.
POINT_TABLES = (trials, summaries, layers, measured_ceilings)
# How many rows a driver holds at once. A trial's can be a megabyte.
ROWS_AT_ONCE = 50


def _json_value(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime):
        return value.isoformat()
    return value


def plain_rows(
    connection: sa.Connection, column: sa.Column[Any], ids: Collection[str], *conditions: sa.ColumnElement[bool]
) -> Iterator[Row]:
    """The rows of the column's table in which it is one of `ids`."""
    query = column.table.select().where(*conditions).execution_options(yield_per=ROWS_AT_ONCE)
    for row in where_in(connection, query, column, sorted(ids)):
        yield {name: _json_value(value) for name, value in row.items() if value is not None}


def ceilings_sweep(sweep_id: str, created_at: datetime | str | None) -> Row:
    """The row of a sweep that holds probes apart from the sweep that measured them."""
    return {"id": sweep_id, "name": "ceilings", "created_at": created_at, "source": CALIBRATION, "spec": {}}


class Dump:
    """Some sweeps with their devices' current ceilings; or with none named, everything.

    The probes behind those ceilings go in a sweep made for them, so that their own sweep stays home.
    """

    def __init__(self, connection: sa.Connection, sweep_ids: Sequence[str]) -> None:
        self._connection = connection
        self._sweep_ids = sorted(set(sweep_ids or connection.scalars(sa.select(sweeps.c.id))))
        chosen = where_in(connection, sa.select(points.c.id, points.c.device_id), points.c.sweep_id, self._sweep_ids)
        device_of = {row["id"]: row["device_id"] for row in chosen}
        self._point_ids = set(device_of)
        self._devices = list(plain_rows(connection, devices.c.id, set(device_of.values())))
        self.machines = list(plain_rows(connection, machines.c.id, {row["machine_id"] for row in self._devices}))

        is_current = measured_ceilings.c.current == sa.true()
        self._ceilings = list(
            plain_rows(connection, measured_ceilings.c.device_id, set(device_of.values()), is_current)
        )
        self._probe_ids: set[str] = {row["point_id"] for row in self._ceilings} - self._point_ids

    @property
    def _probes_sweep_id(self) -> str:
        """The same for every export of these probes."""
        return "swp_" + min(self._probe_ids).partition("_")[2]

    def _sweeps(self) -> Iterator[Row]:
        yield from plain_rows(self._connection, sweeps.c.id, self._sweep_ids)
        if self._probe_ids:
            yield ceilings_sweep(self._probes_sweep_id, min(row["measured_at"] for row in self._ceilings))

    def _points(self) -> Iterator[Row]:
        yield from plain_rows(self._connection, points.c.id, self._point_ids)
        for probe in plain_rows(self._connection, points.c.id, self._probe_ids):
            yield probe | {"sweep_id": self._probes_sweep_id}

    def _environments(self, point_ids: Collection[str]) -> Iterator[Row]:
        query = sa.select(trials.c.environment_id).distinct()
        used = {row["environment_id"] for row in where_in(self._connection, query, trials.c.point_id, list(point_ids))}
        yield from plain_rows(self._connection, environments.c.id, used)

    def tables(self) -> Iterator[tuple[str, Iterator[Row]]]:
        """Each table's name and rows. Read them in order: environments follow trials, which may still be arriving."""
        point_ids = self._point_ids | self._probe_ids
        yield sweeps.name, self._sweeps()
        yield points.name, self._points()
        for table in POINT_TABLES:
            yield table.name, plain_rows(self._connection, table.c.point_id, point_ids)
        yield environments.name, self._environments(point_ids)
        yield devices.name, iter(self._devices)
        yield machines.name, iter(self.machines)
