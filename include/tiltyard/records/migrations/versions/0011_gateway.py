"""The gateway's keys, aliases and completions."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "gateway_keys",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("secret_hash", sa.Text, nullable=False, unique=True),
        sa.Column("rate_limit", sa.Float, nullable=False),
        sa.Column("created_by", sa.Text, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        *(sa.Column(name, _TIME) for name in ("revoked_at", "last_used_at")),
        *(
            sa.Column(name, sa.BigInteger, nullable=False, server_default="0")
            for name in ("requests", "errors", "prompt_tokens", "completion_tokens")
        ),
    )
    op.create_table(
        "aliases", sa.Column("alias", sa.Text, primary_key=True), sa.Column("document", sa.JSON, nullable=False)
    )
    op.create_table(
        "alias_moves",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("alias", sa.Text, nullable=False, index=True),
        sa.Column("document", sa.JSON, nullable=False),
    )
    op.create_table(
        "completions",
        sa.Column("completion_id", sa.Text, primary_key=True),
        sa.Column("timestamp", _TIME, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("key_name", "outcome")),
        sa.Column("voter", sa.Text, nullable=False, index=True),
        sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id")),
        *(sa.Column(name, sa.Text) for name in ("alias", "side", "conversation")),
        sa.Column("retry_of", sa.Text, index=True),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("prompt_tokens", "completion_tokens")),
        *(sa.Column(name, sa.Boolean) for name in ("thumbs_up", "appropriate")),
        sa.Column("texts", sa.JSON),
    )
    op.create_table(
        "erasures", sa.Column("voter", sa.Text, primary_key=True), sa.Column("timestamp", _TIME, nullable=False)
    )
    op.add_column("chats", sa.Column("alias", sa.Text))
    op.add_column("battles", sa.Column("key_name", sa.Text))

    op.create_index("ix_completions_recent", "completions", ["submission_id", "timestamp"])
    for table, condition in (("completions", "texts IS NOT NULL"), ("battles", "key_name IS NOT NULL")):
        where = {f"{dialect}_where": sa.text(condition) for dialect in ("sqlite", "postgresql")}
        op.create_index(f"ix_{table}_to_blank", table, ["timestamp"], **where)  # type: ignore[arg-type]
