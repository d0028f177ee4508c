"""Adds a key's guard and models, and what the guard did with each reply."""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"


def upgrade() -> None:
    op.add_column("gateway_keys", sa.Column("guard", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("gateway_keys", sa.Column("models", sa.JSON(none_as_null=True)))
    op.add_column("chats", sa.Column("guard", sa.Text))
