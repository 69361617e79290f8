"""Trials take turns in groups."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("trials", sa.Column("group_id", sa.Text(), nullable=True))
    op.add_column("trials", sa.Column("cpu", sa.Integer(), nullable=True))
    op.add_column("trials", sa.Column("slices", sa.JSON(none_as_null=True), nullable=True))
