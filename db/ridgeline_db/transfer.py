"""Rows out of one database and into another, as plain values. Ids are global, so what is already there is skipped."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from ridgeline_db.packing import unpack
from ridgeline_db.reads import CALIBRATION
from ridgeline_db.schema import (
    UtcTime,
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
Tables = dict[str, list[Row]]
# In an order that satisfies their foreign keys.
TABLES = (machines, devices, sweeps, points, environments, trials, summaries, layers, measured_ceilings)
IDS_PER_QUERY = 5000


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, datetime) else value


def where_in(
    connection: sa.Connection, query: sa.Select[Any], column: sa.Column[Any], ids: Sequence[str]
) -> Iterator[sa.RowMapping]:
    for start in range(0, len(ids), IDS_PER_QUERY):
        yield from connection.execute(query.where(column.in_(ids[start : start + IDS_PER_QUERY]))).mappings()


def dump(connection: sa.Connection, sweep_ids: Sequence[str]) -> Tables:
    """Some sweeps with their devices' current ceilings; or with none named, everything."""

    def rows(table: sa.Table, key: str, ids: set[str], *conditions: sa.ColumnElement[bool]) -> list[Row]:
        found = where_in(connection, table.select().where(*conditions), table.c[key], sorted(ids))
        return [{name: _plain(value) for name, value in row.items() if value is not None} for row in found]

    def column(found: list[Row], name: str) -> set[str]:
        return {row[name] for row in found}

    chosen = set(sweep_ids or connection.scalars(sa.select(sweeps.c.id)))
    out = {"sweeps": rows(sweeps, "id", chosen), "points": rows(points, "sweep_id", chosen)}
    current = rows(
        measured_ceilings, "device_id", column(out["points"], "device_id"), measured_ceilings.c.current == sa.true()
    )
    # Probes from other sweeps travel in a sweep of their own, so that nothing else of those sweeps does.
    if probes := rows(points, "id", column(current, "point_id") - column(out["points"], "id")):
        carrier = f"swp_{min(column(probes, 'id'))[4:]}"
        first = min(row["measured_at"] for row in current)
        out["sweeps"].append(
            {"id": carrier, "name": "ceilings", "created_at": first, "source": CALIBRATION, "spec": {}}
        )
        out["points"] += [probe | {"sweep_id": carrier} for probe in probes]
    for table in (trials, summaries, layers, measured_ceilings):
        out[table.name] = rows(table, "point_id", column(out["points"], "id"))
    out["environments"] = rows(environments, "id", column(out["trials"], "environment_id"))
    out["devices"] = rows(devices, "id", column(out["points"], "device_id"))
    out["machines"] = rows(machines, "id", column(out["devices"], "machine_id"))
    return out


def _typed(column: sa.Column[Any], value: Any) -> Any:
    """SQLite would store anything, so types are checked here. Raises ValueError."""
    if value is None or isinstance(column.type, sa.JSON):
        return value
    if isinstance(column.type, UtcTime):
        return datetime.fromisoformat(value).astimezone(UTC)
    if isinstance(column.type, sa.LargeBinary):
        unpack(packed := base64.b64decode(value, validate=True))
        return packed
    kind = column.type.python_type
    if not isinstance(value, (int, float) if kind is float else kind) or (kind is str and "\0" in str(value)):
        raise ValueError(f"{column} is not {kind.__name__}")
    return value


def _take_over(connection: sa.Connection, arrived: Sequence[Row]) -> None:
    """Of two current ceilings from one probe the newer stays, unless it alone was taken under load."""
    c = measured_ceilings.c
    for row in arrived:
        same = sa.and_(
            c.current,
            c.point_id != row["point_id"],
            *(c[name] == row[name] for name in ("device_id", "route", "probe")),
        )
        rivals = connection.execute(sa.select(c.measured_at, c.under_load).where(same)).all() if row["current"] else []
        if any(
            (not rival.under_load, rival.measured_at) > (not row["under_load"], row["measured_at"]) for rival in rivals
        ):
            row["current"] = False
        elif rivals:
            connection.execute(measured_ceilings.update().where(same), {"current": False})


def forget_imported(connection: sa.Connection, point_ids: Sequence[str]) -> None:
    """So that they can come again with other labels. Results that Ridgeline measured are never removed."""
    imported = sa.select(points.c.id).where(points.c.source.is_not(None))
    for point_id in [row["id"] for row in where_in(connection, imported, points.c.id, point_ids)]:
        for table in (trials, summaries, layers, measured_ceilings):
            connection.execute(table.delete().where(table.c.point_id == point_id))
        connection.execute(points.delete().where(points.c.id == point_id))


def load(connection: sa.Connection, tables: Mapping[str, Sequence[Row]]) -> list[str]:
    """Returns the ids of the points that were new. Nothing that arrives can be run: it has no job, and no agent."""
    added: dict[str, list[Row]] = {}
    for table in TABLES:
        key = next(iter(table.primary_key))
        rows = [
            {column.name: _typed(column, row.get(column.name)) for column in table.c}
            for row in tables.get(table.name, ())
        ]
        known = {row[key.name] for row in where_in(connection, sa.select(key), key, [row[key.name] for row in rows])}
        rows = [row for row in rows if row[key.name] not in known]
        if table is summaries:  # a sweep that was exported unfinished may have gone on since
            later = {row["point_id"] for row in added["trials"]} & known
            finished = [row for row in tables.get(table.name, ()) if row["point_id"] in later]
            connection.execute(table.delete().where(key.in_([row["point_id"] for row in finished])))
            rows += [{column.name: _typed(column, row.get(column.name)) for column in table.c} for row in finished]
        if table is points:
            homes = {row["id"]: row["machine_id"] for row in connection.execute(devices.select()).mappings()}
            rows = [row | {"open": False, "job": None, "machine_id": homes.get(row["device_id"])} for row in rows]
        if table is measured_ceilings:
            _take_over(connection, rows)
        added[table.name] = rows = [row | {"present": False} for row in rows] if table is devices else rows
        if rows:
            connection.execute(table.insert(), rows)
    empty = ~sa.exists().where(points.c.sweep_id == sweeps.c.id)
    connection.execute(sweeps.delete().where(empty))
    return [row["id"] for row in added["points"]]
