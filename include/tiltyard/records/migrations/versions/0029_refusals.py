"""Adds each key's refusals, what keeps a gateway from storing them twice, and an index of battles by date."""

import sqlalchemy as sa
from alembic import op

revision = "0029"
down_revision = "0028"


def upgrade() -> None:
    op.add_column("gateway_keys", sa.Column("refusals", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("gateway_replicas", sa.Column("last_tally", sa.BigInteger, nullable=False, server_default="0"))
    op.create_index("ix_battles_timestamp", "battles", ["timestamp", "id"])
