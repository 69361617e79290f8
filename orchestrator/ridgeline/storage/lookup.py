"""Finds the sweep that a user means, by its name, its id or the start of its id."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import sqlalchemy as sa

from ridgeline.errors import RidgelineError
from ridgeline.text import printable
from ridgeline_db.reads import CALIBRATION
from ridgeline_db.schema import machines, points, sweeps

# The shortest abbreviation of an id: its kind and four digits.
SHORTEST_ID = 8


@dataclass(frozen=True, kw_only=True)
class StoredSweep:
    """`spec` and `files` are the JSON that was submitted. An import has an empty spec, and no files."""

    id: str
    name: str
    source: str
    owner: str | None
    created_at: datetime
    resumed_at: datetime | None
    cancelled: bool
    spec: dict[str, Any]
    files: dict[str, Any]
    tags: dict[str, str]
    purpose: str | None

    @classmethod
    def from_row(cls, row: Mapping[Any, Any]) -> Self:
        return cls(
            id=row["id"],
            name=row["name"],
            source=row["source"],
            owner=row["owner"],
            created_at=row["created_at"],
            resumed_at=row["resumed_at"],
            cancelled=bool(row["cancelled"]),
            spec=row["spec"],
            files=row["files"] or {},
            tags=row["tags"] or {},
            purpose=row["purpose"],
        )


def abbreviated_by(column: sa.Column[str], prefix: str) -> sa.ColumnElement[bool]:
    """Matches the ids or hashes that begin with `prefix`, if that is long enough to stand for one."""
    if len(prefix) < SHORTEST_ID:
        return sa.false()
    # A range over hexadecimal text uses the index, where LIKE alone would not.
    return column.between(prefix, prefix + "z") & column.startswith(prefix, autoescape=True)


def mentions(word: str) -> sa.ColumnElement[bool]:
    """Matches the sweeps that have this in their name, id, owner, models or machines, or as a tag, or a part of one."""
    text = printable(word)

    def has(column: sa.ColumnElement[str], part: str = text) -> sa.ColumnElement[bool]:
        return column.icontains(part, autoescape=True)

    key, equals, value = text.partition("=")
    as_stored = json.dumps({key: value})[1:-2] if equals else json.dumps(text)[1:-1]
    in_tags = sweeps.c.tags.is_not(None) & has(sa.cast(sweeps.c.tags, sa.Text), as_stored)
    with_such_points = sa.select(points.c.sweep_id).join(machines).where(has(points.c.model) | has(machines.c.name))
    return sa.or_(
        has(sweeps.c.name),
        has(sweeps.c.owner),
        abbreviated_by(sweeps.c.id, text),
        in_tags,
        sweeps.c.id.in_(with_such_points),
    )


def newest_sweeps(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int, skip: int = 0
) -> list[StoredSweep]:
    query = sweeps.select().where(*conditions).order_by(sweeps.c.created_at.desc(), sweeps.c.id)
    query = query.limit(limit).offset(skip)
    return [StoredSweep.from_row(row) for row in connection.execute(query).mappings()]


def _latest_sweep(connection: sa.Connection) -> StoredSweep:
    latest = newest_sweeps(connection, sweeps.c.source != CALIBRATION, sweeps.c.purpose.is_(None), limit=1)
    if not latest:
        raise RidgelineError("There are no sweeps yet. Try: ridgeline sweep builtin:resnet18")
    return latest[0]


def find_sweep(connection: sa.Connection, reference: str | None) -> StoredSweep:
    """Of sweeps with one name, the newest. None means the latest that is no calibration, experiment or check."""
    if reference is None:
        return _latest_sweep(connection)
    text = printable(reference)
    matches = newest_sweeps(connection, (sweeps.c.name == text) | abbreviated_by(sweeps.c.id, text), limit=2)
    if not matches:
        raise RidgelineError(f"There is no sweep {reference}. `ridgeline status` lists them.")
    if len(matches) > 1 and matches[0].name != reference:
        raise RidgelineError(f"Several sweeps begin with {reference}. Give more of the id.")
    return matches[0]
