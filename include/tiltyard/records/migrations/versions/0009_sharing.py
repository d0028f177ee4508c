"""Shared deployments. Those that exist have no limits, and so stay dedicated."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("deployments", sa.Column("limits", sa.JSON))
    op.add_column("deployments", sa.Column("last_death", sa.Text))
    op.add_column("deployments", sa.Column("has_started", sa.Boolean, nullable=False, server_default=sa.true()))
