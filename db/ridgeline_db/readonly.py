"""Runs a user's SQL. The database itself enforces that it only reads; nothing here inspects the text."""

import contextlib
import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ridgeline_db.database import Database
from ridgeline_db.schema import DatabaseError

TIME_LIMIT_S = 30
ROW_LIMIT = 100_000
BYTE_LIMIT = 100 * 2**20

Table = tuple[list[str], list[tuple[Any, ...]]]

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_DESCRIBING = {"table_info", "table_xinfo", "table_list"}
_ONLY_READS = "query only reads: give it one SELECT statement."


def _collect(rows: Iterable[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Refuses rather than cuts, because half an answer looks like a whole one."""
    kept, size = [], 0
    for row in rows:
        kept.append(row)
        size += sum(len(value) if isinstance(value, str | bytes) else 8 for value in row)
        if len(kept) > ROW_LIMIT or size > BYTE_LIMIT:
            raise DatabaseError(f"The answer is over {ROW_LIMIT:,} rows or {BYTE_LIMIT >> 20} MiB. Add a LIMIT.")
    return kept


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    # SQLite reports its first use of json_each as an update of sqlite_master; the file is read-only regardless.
    allowed = (
        action in _READING
        or (action == sqlite3.SQLITE_PRAGMA and subject in _DESCRIBING)
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _query_sqlite(path: str, sql: str, limit_s: float) -> Table:
    deadline = time.monotonic() + limit_s
    with contextlib.closing(sqlite3.connect(f"{Path(path).resolve().as_uri()}?mode=ro", uri=True)) as connection:
        connection.set_authorizer(_authorize)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 2**20)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        try:
            cursor = connection.execute(sql)
            if cursor.description is None:
                raise DatabaseError(_ONLY_READS)
            return [column[0] for column in cursor.description], _collect(cursor)
        except (sqlite3.Error, ValueError) as error:
            if time.monotonic() > deadline:
                raise DatabaseError(f"The query ran past its limit of {limit_s:g} s.") from None
            refused = "authoriz" in str(error) or "it is a view" in str(error)
            raise DatabaseError(_ONLY_READS if refused else f"The query failed: {error}") from None


def query(database: Database, sql: str, limit_s: float = TIME_LIMIT_S) -> Table:
    """Column names and rows."""
    return _query_sqlite(str(database.url.database), sql, limit_s)
