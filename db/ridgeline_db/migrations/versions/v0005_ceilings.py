"""Ceilings."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "measured_ceilings",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("point_id", sa.Text(), nullable=False),
        sa.Column("device_id", sa.Text(), nullable=False),
        sa.Column("measured_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("route", sa.Text(), nullable=True),
        sa.Column("conditions", sa.Text(), nullable=True),
        sa.Column("probe", sa.Text(), nullable=True),
        sa.Column("runtime", sa.Text(), nullable=True),
        sa.Column("runtime_version", sa.Text(), nullable=True),
        sa.Column("provider", sa.Text(), nullable=True),
        sa.Column("python", sa.Text(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=True),
        sa.Column("precision", sa.Text(), nullable=True),
        sa.Column("variant", sa.Text(), nullable=True),
        sa.Column("unit", sa.Text(), nullable=True),
        sa.Column("threads", sa.Integer(), nullable=True),
        sa.Column("value", sa.Float(), nullable=True),
        sa.Column("fixed_us", sa.Float(), nullable=True),
        sa.Column("other_load", sa.Float(), nullable=True),
        sa.Column("under_load", sa.Boolean(), nullable=True),
        sa.Column("current", sa.Boolean(), nullable=True),
        sa.Column("curve", sa.JSON(none_as_null=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["device_id"],
            ["devices.id"],
        ),
        sa.ForeignKeyConstraint(
            ["point_id"],
            ["points.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_measured_ceilings_device_id"), "measured_ceilings", ["device_id"], unique=False)
    op.create_index(op.f("ix_measured_ceilings_point_id"), "measured_ceilings", ["point_id"], unique=False)
    op.add_column("points", sa.Column("probe", sa.Text(), nullable=True))
    op.add_column("summaries", sa.Column("gflops", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("intensity", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("ceiling_share", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("ceiling_gflops", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("ceiling_gb_per_s", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("bound", sa.Text(), nullable=True))
