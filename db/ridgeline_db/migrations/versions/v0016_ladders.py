"""The first point of an optimization on a device holds its ladder."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("points", sa.Column("ladder", sa.JSON(none_as_null=True), nullable=True))
