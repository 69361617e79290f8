"""Machines in a lab."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("machines", sa.Column("labels", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("machines", sa.Column("paused", sa.Boolean(), nullable=True))
    op.add_column("sweeps", sa.Column("owner", sa.Text(), nullable=True))
    op.add_column("sweeps", sa.Column("files", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("sweeps", sa.Column("cancelled", sa.Boolean(), nullable=True))
    op.add_column("sweeps", sa.Column("resumed_at", sa.DateTime(timezone=True), nullable=True))
