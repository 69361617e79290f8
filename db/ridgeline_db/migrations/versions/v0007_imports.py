"""Imports."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("points", sa.Column("source", sa.Text(), nullable=True))
