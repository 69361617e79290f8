"""Each layer names the model's nodes that it stands for."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("layers", sa.Column("nodes", sa.JSON(none_as_null=True), nullable=True))
