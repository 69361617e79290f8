"""Sweeps have tags, and points say where their model's file lay."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("sweeps", sa.Column("tags", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("points", sa.Column("model_location", sa.Text(), nullable=True))
