"""Opens a lab's database."""

import os
from pathlib import Path

import sqlalchemy as sa

from ridgeline.errors import RidgelineError
from ridgeline_db.database import Database
from ridgeline_db.schema import DatabaseError


def open_database(home: Path) -> Database:
    """The one that RIDGELINE_DB names, or else the SQLite file in `home`."""
    url = os.environ.get("RIDGELINE_DB") or sa.URL.create("sqlite", database=str(home / "ridgeline.db"))
    try:
        return Database(url)
    except DatabaseError as error:
        raise RidgelineError(str(error)) from None
