"""Runtimes and sensors."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("summaries", sa.Column("provider", sa.Text(), nullable=True))
    op.add_column("summaries", sa.Column("python", sa.Text(), nullable=True))
    op.add_column("summaries", sa.Column("options", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("summaries", sa.Column("fallback_share", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("build_ms", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("enqueue_ms", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("copy_ms", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("compute_ms", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("power_w", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("joules_per_sample", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("clock_mhz", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("device_memory_mb", sa.Float(), nullable=True))
    op.add_column("trials", sa.Column("sensors", sa.JSON(none_as_null=True), nullable=True))
