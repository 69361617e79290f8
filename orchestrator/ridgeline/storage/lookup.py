"""Finds the sweep that a user means, by its name, its id or the start of its id.

Names and the default mean the asker's own sweeps first. Only its id reaches another person's sweep to change it.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ridgeline.core.errors import RidgelineError
from ridgeline.core.owners import asker
from ridgeline.core.text import printable
from ridgeline_db.schema import machines, points, sweeps

# The source of a sweep that holds only probes.
CALIBRATION = "calibration"
# The purpose of a sweep that `check` replayed, as a Submission gives it.
CHECK_PURPOSE = "check"
# The shortest abbreviation of an id: its kind and four digits.
SHORTEST_ID = 8
# As `status` shows an id.
SHOWN_ID = 12
EVERY_SWEEP = sweeps.select()


def _is_own() -> sa.ColumnElement[bool]:
    """In a lab of one person, a program that gives no name is theirs, and so is their own home under a new login name.

    What came into one's home in a bundle is one's own too.
    """
    who = asker.get()
    has_one_owner = sa.select(sa.func.count(sweeps.alias().c.owner.distinct())).scalar_subquery() <= 1
    if who is None:
        return has_one_owner
    submitted = sweeps.c.owner.is_not_distinct_from(who.name)
    if not who.is_at_home:
        return submitted
    was_queued_here = sa.exists().where(points.c.sweep_id == sweeps.c.id, points.c.job.is_not(None)).correlate(sweeps)
    return submitted | sweeps.c.owner.is_(None) | has_one_owner | ~was_queued_here


def is_anothers() -> sa.ColumnElement[bool]:
    """Matches the sweeps of people other than the asker. One with no owner is everyone's."""
    return sweeps.c.owner.is_not(None) & ~_is_own()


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


def read_sweeps(connection: sa.Connection, query: sa.Select[Any] = EVERY_SWEEP, **parameters: str) -> list[StoredSweep]:
    found = []
    for row in connection.execute(query, parameters).mappings():
        values = dict(row)
        values.update(cancelled=bool(row["cancelled"]), files=row["files"] or {}, tags=row["tags"] or {})
        found.append(StoredSweep(**values))
    return found


def ceilings_sweep(sweep_id: str, created_at: datetime) -> dict[str, Any]:
    """The row of a sweep that holds probes apart from the sweep that measured them."""
    return {"id": sweep_id, "name": "ceilings", "created_at": created_at, "source": CALIBRATION, "spec": {}}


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
    in_own_row = has(sweeps.c.name) | has(sweeps.c.owner) | abbreviated_by(sweeps.c.id, text) | in_tags
    return in_own_row | sweeps.c.id.in_(with_such_points)


def newest_sweeps(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int, skip: int = 0
) -> list[StoredSweep]:
    query = sweeps.select().where(*conditions).order_by(sweeps.c.created_at.desc(), sweeps.c.id)
    return read_sweeps(connection, query.limit(limit).offset(skip))


def _meant(connection: sa.Connection, reference: str | None, otherwise: sa.ColumnElement[bool]) -> list[StoredSweep]:
    """The sweep with that id; or of those with that name, the asker's newest, or else the newest of `otherwise`."""
    if reference is None:
        is_called = sa.and_(sweeps.c.source != CALIBRATION, sweeps.c.purpose.is_(None))
    elif with_id := newest_sweeps(connection, abbreviated_by(sweeps.c.id, printable(reference)), limit=2):
        if len(with_id) > 1:
            raise RidgelineError(f"Several sweeps begin with {reference}. Give more of the id.")
        return with_id
    else:
        is_called = sweeps.c.name == printable(reference)
    own = newest_sweeps(connection, is_called, _is_own(), limit=1)
    return own or newest_sweeps(connection, is_called, otherwise, limit=1)


def find_sweep(connection: sa.Connection, reference: str | None) -> StoredSweep:
    """Of sweeps with one name, the asker's newest, or else anyone's. None means no calibration, experiment or check."""
    if found := _meant(connection, reference, otherwise=sa.true()):
        return found[0]
    if reference is None:
        raise RidgelineError("There are no sweeps yet. Try: ridgeline sweep builtin:resnet18")
    raise RidgelineError(f"There is no sweep {reference}. `ridgeline status` lists them.")


def find_sweep_to_change(connection: sa.Connection, reference: str | None) -> StoredSweep:
    """As `find_sweep`, but it refuses to guess at a sweep that is, or may be, another person's."""
    if found := _meant(connection, reference, otherwise=~is_anothers()):
        return found[0]
    theirs = find_sweep(connection, reference)
    why = f"You have no sweep called {reference}" if reference else "You have no sweep"
    if asker.get() is None:
        why = "Several people use this lab, and the request does not say who you are"
    raise RidgelineError(
        f"{why}. {theirs.name} belongs to {theirs.owner}. If you mean that one, give its id: {theirs.id[:SHOWN_ID]}"
    )
