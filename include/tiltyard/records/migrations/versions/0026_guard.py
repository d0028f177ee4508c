"""Adds a key's guard and models, and what the guard did with each reply."""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"

_PARTIAL_INDEXES = [
    ("chats", "checked", "guard IS NOT NULL"),
    ("chats", "stopped", "guard != 'passed'"),
    ("completions", "thumbs_up", "thumbs_up IS NOT NULL"),
    ("completions", "appropriate", "appropriate IS NOT NULL"),
]


def upgrade() -> None:
    op.add_column("gateway_keys", sa.Column("guard", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("gateway_keys", sa.Column("models", sa.JSON(none_as_null=True)))
    op.add_column("chats", sa.Column("guard", sa.Text))
    op.add_column("chats", sa.Column("completion_id", sa.Text))
    for name in ("checked", "stopped", "filtered"):
        op.add_column("daily_traffic", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    for table, name, rows in _PARTIAL_INDEXES:
        columns, where = ["submission_id", "timestamp", "alias"], sa.text(rows)
        op.create_index(f"ix_{table}_{name}", table, columns, sqlite_where=where, postgresql_where=where)
