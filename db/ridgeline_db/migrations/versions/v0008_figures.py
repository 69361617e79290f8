"""A place for figures that have no column of their own."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("trials", sa.Column("figures", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("summaries", sa.Column("figures", sa.JSON(none_as_null=True), nullable=True))
