"""Draft the migration that turns the last schema into schema.py's: `python infra/new_migration.py 0002 "What it adds"`.

Read the draft, then set REVISION in database.py.
"""

import re
import sys
from pathlib import Path

import sqlalchemy as sa
from alembic.autogenerate import produce_migrations, render_python_code
from alembic.migration import MigrationContext

from ridgeline_db import database, schema

TEMPLATE = '''"""{title}."""

import sqlalchemy as sa
from alembic import op

revision = "{revision}"
down_revision = {previous!r}


def upgrade() -> None:
    {body}
'''


def main(revision: str, title: str) -> None:
    previous = f"{int(revision) - 1:04}" if int(revision) > 1 else None
    with sa.create_engine("sqlite://").begin() as connection:
        if previous:
            database.migrate(connection, previous)
        changes = produce_migrations(MigrationContext.configure(connection), schema.metadata)
    body = re.sub(r"\n? *# ###.*", "", render_python_code(changes.upgrade_ops)).strip()
    body = body.replace("ridgeline_db.schema.UtcTime", "sa.DateTime")
    name = f"v{revision}_{re.sub(r'[^a-z]+', '_', title.lower())}.py"
    target = Path(database.__file__).with_name("migrations") / "versions" / name
    target.write_text(TEMPLATE.format(title=title, revision=revision, previous=previous, body=body))
    print(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
