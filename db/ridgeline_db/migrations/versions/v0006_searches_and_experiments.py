"""Searches and experiments."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("points", sa.Column("skipped", sa.Text(), nullable=True))
    op.add_column("points", sa.Column("wanted", sa.Integer(), nullable=True))
    op.add_column("summaries", sa.Column("arrivals", sa.Text(), nullable=True))
    op.add_column("summaries", sa.Column("idle_ms", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("offered_rate", sa.Float(), nullable=True))
    op.add_column("sweeps", sa.Column("purpose", sa.Text(), nullable=True))
    op.add_column("trials", sa.Column("control_ms", sa.Float(), nullable=True))
    op.add_column("trials", sa.Column("denormals", sa.Boolean(), nullable=True))
