"""What machines and devices cost to run."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "prices",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("per_hour", sa.Float(), nullable=False),
        sa.Column("per_kwh", sa.Float()),
        sa.Column("watts", sa.Float()),
    )
