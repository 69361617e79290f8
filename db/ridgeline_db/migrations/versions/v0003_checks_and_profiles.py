"""Checks and profiles."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "layers",
        sa.Column("point_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("op", sa.Text(), nullable=True),
        sa.Column("kernel", sa.Text(), nullable=True),
        sa.Column("precision", sa.Text(), nullable=True),
        sa.Column("on_host", sa.Boolean(), nullable=True),
        sa.Column("time_ms", sa.Float(), nullable=True),
        sa.Column("macs", sa.BigInteger(), nullable=True),
        sa.Column("bytes", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(
            ["point_id"],
            ["points.id"],
        ),
        sa.PrimaryKeyConstraint("point_id", "position"),
    )
    op.add_column("points", sa.Column("examination", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("summaries", sa.Column("weight_bytes", sa.BigInteger(), nullable=True))
    op.add_column("summaries", sa.Column("input_bytes", sa.BigInteger(), nullable=True))
    op.add_column("summaries", sa.Column("output_bytes", sa.BigInteger(), nullable=True))
    op.add_column("summaries", sa.Column("fills", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("summaries", sa.Column("uncounted", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("summaries", sa.Column("top1_agreement", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("precision_share", sa.Float(), nullable=True))
    op.add_column("summaries", sa.Column("recipe", sa.Text(), nullable=True))
    op.add_column("summaries", sa.Column("variant_sha256", sa.Text(), nullable=True))
    op.add_column("summaries", sa.Column("parent_sha256", sa.Text(), nullable=True))
