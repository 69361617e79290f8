"""Each machine's architecture, and the link by which it last joined."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("machines", sa.Column("architecture", sa.Text(), nullable=True))
    op.add_column("machines", sa.Column("transport", sa.Text(), nullable=True))
