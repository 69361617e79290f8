"""A result names the CPU's vector instructions that its runtime was built without."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("summaries", sa.Column("missing_instructions", sa.Text(), nullable=True))
