"""Sorts arriving rows on disk, so that they can be loaded a part at a time whatever order they came in."""

import contextlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ridgeline_db.database import CannotWrite
from ridgeline_db.dump import POINT_TABLES, Row
from ridgeline_db.schema import devices, environments, machines, metadata, points, sweeps
from ridgeline_db.transfer import Tables

# A part ends at the first point after this much JSON. In memory it is several times larger.
PART_BYTES = 2**22
# Tables are loaded in this order, which satisfies their foreign keys. A point and its rows are loaded together.
STAGES = {machines.name: 0, sweeps.name: 1, environments.name: 2, devices.name: 3}
STAGES |= {table.name: 4 for table in (points, *POINT_TABLES)}
SCHEMA = """
    CREATE TABLE arrived (stage INTEGER, owner TEXT, name TEXT, key TEXT, row TEXT);
    CREATE UNIQUE INDEX in_order ON arrived (stage, owner, name, key);
"""


def _add(scratch: sqlite3.Connection, name: str, row: Row) -> None:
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
            yield dict(part)
            part, size = defaultdict(list), 0
        part[name].append(json.loads(text))
        size += len(text)
        last_owner = owner
    yield dict(part)


@contextlib.contextmanager
def staged(rows: Iterable[tuple[str, Row]]) -> Iterator[Iterator[Tables]]:
    """Takes every row, with its table's name, and gives parts that `load` can take one after another."""
    # With no name, SQLite makes a temporary file that goes when the connection does, even in a crash.
    with contextlib.closing(sqlite3.connect("")) as scratch:
        try:
            scratch.executescript(SCHEMA)
            for name, row in rows:
                if name in STAGES:
                    _add(scratch, name, row)
            scratch.commit()
        except sqlite3.OperationalError as error:
            raise CannotWrite(f"Cannot unpack the bundle: {error}. Set TMPDIR to a folder with room.") from None
        yield _parts(scratch)
