"""Adds a bundle's rows to the database, all or none. Ids are global, so what is already there is skipped."""

import base64
import contextlib
import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import IO, Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from ridgeline.core.errors import RidgelineError
from ridgeline.core.records import CeilingRow, Imported, Result, StoredLog, Tables, Trial
from ridgeline.storage import measurements
from ridgeline.storage.bundles import BundleReader, Row
from ridgeline_db import views
from ridgeline_db.database import OUTAGES, CannotWrite, Database, first_line, upsert, where_in
from ridgeline_db.migrations.versions.v0014_failure_codes import read_sentences
from ridgeline_db.schema import (
    POINT_TABLES,
    UtcTime,
    devices,
    environments,
    layers,
    machines,
    measured_ceilings,
    metadata,
    points,
    summaries,
    sweeps,
    trials,
    unpack,
)

# A part ends at the first point after this much JSON. In memory it is several times larger.
PART_BYTES = 2**22
# Tables are loaded in this order, which satisfies their foreign keys. A point and its rows are loaded together.
TABLES = (machines, sweeps, environments, devices, points, *POINT_TABLES)
STAGES = {table.name: min(place, TABLES.index(points)) for place, table in enumerate(TABLES)}
STAGING_SCHEMA = """
    CREATE TABLE arrived (stage INTEGER, owner TEXT, name TEXT, key TEXT, row TEXT);
    CREATE UNIQUE INDEX in_order ON arrived (stage, owner, name, key);
"""
# What a row with a missing key, a wrong type or a broken reference raises on its way in.
DAMAGE = (ValueError, LookupError, TypeError, ArithmeticError, sa.exc.StatementError)
# The JSON columns that are not read back as fields of records, or not strictly enough.
JSON_TYPES: dict[sa.Column[Any], TypeAdapter[Any]] = {
    sweeps.c.spec: TypeAdapter(dict[str, Any]),
    summaries.c.figures: TypeAdapter(dict[str, float]),
    layers.c.nodes: TypeAdapter(list[str]),
}
# One part of a bundle, with each value as its column stores it.
Part = dict[sa.Table, list[Row]]


def _typed(column: sa.Column[Any], value: Any) -> Any:
    """A JSON value as the column stores it. SQLite would store anything, so a wrong type raises ValueError here."""
    if value is not None and column in JSON_TYPES:
        JSON_TYPES[column].validate_python(value, strict=True)
    if value is None or isinstance(column.type, sa.JSON):
        return value
    if isinstance(column.type, UtcTime):
        return datetime.fromisoformat(value).astimezone(UTC)
    if isinstance(column.type, sa.LargeBinary):
        packed = base64.b64decode(value, validate=True)
        unpack(packed)  # raises if the times are damaged
        return packed
    kind = column.type.python_type
    accepted = (int, float) if kind is float else kind
    holds_nul = isinstance(value, str) and "\0" in value  # which PostgreSQL cannot store
    if holds_nul or not isinstance(value, accepted):
        raise ValueError(f"{column} is not {kind.__name__}")
    return value


def _typed_row(table: sa.Table, row: Row) -> Row:
    typed = {column.name: _typed(column, row.get(column.name)) for column in table.c}
    is_before_codes = table is summaries and typed["rebatched"] is None  # which every later summary has
    return typed | read_sentences(typed) if is_before_codes else typed


def _new_rows(connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> list[Row]:
    """Those that the database does not have. Layers are known by their point, the first of their key."""
    key = next(iter(table.primary_key))
    known = {row[key.name] for row in where_in(connection, sa.select(key), key, [row[key.name] for row in rows])}
    return [row for row in rows if row[key.name] not in known]


def _add_new(connection: sa.Connection, table: sa.Table, part: Part) -> list[Row]:
    rows = _new_rows(connection, table, part[table])
    if rows:
        connection.execute(table.insert(), rows)
    return rows


def _make_way(connection: sa.Connection, table: sa.Table, point_ids: set[str], part: Part) -> None:
    """Delete the rows of those of the points that arrive with others for this table."""
    delete = table.delete().where(table.c.point_id == sa.bindparam("point"))
    if replaced := point_ids & {row["point_id"] for row in part[table]}:
        connection.execute(delete, [{"point": point_id} for point_id in replaced])


def _trust(ceiling: Mapping[Any, Any]) -> tuple[bool, datetime]:
    """Orders ceilings: one taken quietly beats one taken under load, and then the newer beats the older."""
    return not ceiling["under_load"], ceiling["measured_at"]


def _keep_one_current(connection: sa.Connection, arriving: Row) -> None:
    """Of a current ceiling that arrives and the stored ones from its probe, only the more trusted stays current."""
    is_rival = measurements.current_from_same_probe(arriving) & (measured_ceilings.c.point_id != arriving["point_id"])
    rivals = connection.execute(measured_ceilings.select().where(is_rival)).mappings()
    if any(_trust(rival) > _trust(arriving) for rival in rivals.all()):
        arriving["current"] = False
    else:
        measurements.retire(connection, is_rival)


def _relabel(connection: sa.Connection, part: Part, always: bool) -> int:
    """Stored logs take the labels that they arrive with: `always`, or if those are later. Returns how many did.

    What Ridgeline measured is kept. So are a log's layers and times from a second file, unless it brings its own.
    """
    labelled_at = {row["point_id"]: row["measured_at"] for row in part[summaries]}
    logs = sa.select(points.c.id, summaries.c.measured_at).join(summaries).where(points.c.source.is_not(None))
    stored = where_in(connection, logs, points.c.id, list(labelled_at))
    outdated = {row["id"] for row in stored if always or labelled_at[row["id"]] > row["measured_at"]}
    for table in POINT_TABLES:
        _make_way(connection, table, outdated, part)
    for point in part[points]:
        if point["id"] in outdated:
            upsert(connection, points, point)
    return len(outdated)


def _load(connection: sa.Connection, part: Part, relabel: bool) -> int:
    """Add the rows that are new, and return how many points were new or relabelled.

    Nothing that arrives can be run: its points have no job, and its devices are not present.
    """
    for device in part[devices]:
        device["present"] = False
    for table in (machines, sweeps, environments, devices):
        _add_new(connection, table, part)
    for sweep in part[sweeps] if relabel else ():  # a sweep of logs that is imported into again becomes the latest
        is_it = (sweeps.c.id == sweep["id"]) & (sweeps.c.source == "import")
        connection.execute(sweeps.update().where(is_it), {"created_at": sweep["created_at"]})

    machine_of = {row.id: row.machine_id for row in connection.execute(sa.select(devices.c.id, devices.c.machine_id))}
    for point in part[points]:
        point.update(open=False, job=None, machine_id=machine_of.get(point["device_id"]))
    changed = _relabel(connection, part, always=relabel) + len(_add_new(connection, points, part))

    # A sweep that was exported unfinished may have gone on since. Its newer summaries then replace the stored.
    _make_way(connection, summaries, {row["point_id"] for row in _add_new(connection, trials, part)}, part)
    for ceiling in _new_rows(connection, measured_ceilings, part[measured_ceilings]):
        if ceiling["current"]:
            _keep_one_current(connection, ceiling)
    for table in (summaries, layers, measured_ceilings):
        _add_new(connection, table, part)
    return changed


def _stage(scratch: sqlite3.Connection, name: str, row: Row) -> None:
    key = json.dumps([row[column.name] for column in metadata.tables[name].primary_key])
    owner = json.dumps(row.get("point_id", row.get("id")))
    try:
        scratch.execute("INSERT INTO arrived VALUES (?, ?, ?, ?, ?)", (STAGES[name], owner, name, key, json.dumps(row)))
    except sqlite3.IntegrityError:
        raise ValueError(f"{name} has two rows for {key}") from None


def _parts(scratch: sqlite3.Connection) -> Iterator[Tables]:
    part: Tables = defaultdict(list)
    size, last_owner = 0, None
    for owner, name, text in scratch.execute("SELECT owner, name, row FROM arrived ORDER BY stage, owner"):
        if size > PART_BYTES and owner != last_owner:
            yield part
            part, size = defaultdict(list), 0
        part[name].append(json.loads(text))
        size += len(text)
        last_owner = owner
    yield part


@contextlib.contextmanager
def _staged(rows: Iterable[tuple[str, Row]]) -> Iterator[Iterator[Tables]]:
    """Sorts rows on disk, so that they can be loaded a part at a time whatever order they came in."""
    # With no name, SQLite makes a temporary file that goes when the connection does, even in a crash.
    with contextlib.closing(sqlite3.connect("")) as scratch:
        try:
            scratch.executescript(STAGING_SCHEMA)
            for name, row in rows:
                if name in STAGES:
                    _stage(scratch, name, row)
            scratch.commit()
        except sqlite3.OperationalError as error:
            raise CannotWrite(f"Cannot unpack the bundle: {error}. Set TMPDIR to a folder with room.") from None
        yield _parts(scratch)


def _restore(connection: sa.Connection, parts: Iterable[Tables], relabel: bool) -> Imported:
    """Everything is read back as records before the transaction ends, so that no later command meets a bad row."""
    point_ids, added = [], 0
    for tables in parts:
        part = {table: [_typed_row(table, row) for row in tables.get(table.name, ())] for table in TABLES}
        added += _load(connection, part, relabel)
        arrived = [point["id"] for point in part[points]]
        point_ids += arrived
        trial_rows = where_in(connection, views.result_trials, trials.c.point_id, arrived)
        TypeAdapter(list[Trial]).validate_python([dict(row) for row in trial_rows])
    has_points = sa.exists().where(points.c.sweep_id == sweeps.c.id)
    connection.execute(sweeps.delete().where(~has_points))  # only now, since a sweep may arrive before its points

    result_type = TypeAdapter(Result)
    result_rows = where_in(connection, views.results.order_by(points.c.position), points.c.id, point_ids)
    ceiling_rows = where_in(connection, views.all_ceilings, points.c.id, point_ids)
    return Imported(
        results=[result_type.validate_python(Result.fields_in(dict(row))) for row in result_rows],
        ceilings=TypeAdapter(list[CeilingRow]).validate_python([dict(row) for row in ceiling_rows]),
        added=added,
    )


@contextlib.contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except OUTAGES:
        raise
    except DAMAGE as error:
        why = first_line(getattr(error, "orig", error))
        raise RidgelineError(f"The bundle is damaged, and nothing was imported: {why}") from None


def restore(database: Database, tables: Tables, relabel: bool) -> Imported:
    """With `relabel`, the rows replace earlier imports of the same logs."""
    with _damage_explained(), database.write() as connection:
        return _restore(connection, [tables], relabel)


def restore_file(database: Database, file: IO[bytes], name: str, relabel: bool) -> Imported:
    rows = BundleReader(file, name).rows()
    with _damage_explained(), _staged(rows) as parts, database.write() as connection:
        return _restore(connection, parts, relabel)


def stored_logs(database: Database, endings: Sequence[str]) -> list[StoredLog]:
    """The runs of other tools whose ids end in one of `endings`, oldest sweep first."""
    places = points.join(summaries).join(sweeps).join(devices).join(machines, machines.c.id == devices.c.machine_id)
    query = (
        sa.select(*points.c["id", "sweep_id", "model", "settings"], sweeps.c.owner, summaries.c.measured_at)
        .add_columns(sweeps.c.name.label("sweep"), machines.c.name.label("machine"), devices.c.name.label("device"))
        .select_from(places)
        .where(points.c.source.is_not(None))
        .order_by(sweeps.c.created_at)
    )
    with database.read() as connection:
        rows = connection.execute(query).all()
    sizes = Counter(row.sweep_id for row in rows)
    wanted, lengths = set(endings), {len(ending) for ending in endings}
    return [
        StoredLog(
            key=row.id.partition("_")[2],
            sweep_id=row.sweep_id,
            sweep=row.sweep,
            owner=row.owner,
            sweep_size=sizes[row.sweep_id],
            measured_at=row.measured_at,
            model=row.model,
            machine=row.machine or None,
            device=row.device,
            batch=row.settings.get("batch"),
            precision=row.settings.get("precision"),
        )
        for row in rows
        if any(row.id[-length:] in wanted for length in lengths)
    ]
