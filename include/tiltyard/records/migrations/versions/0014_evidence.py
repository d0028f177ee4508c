"""Says which conversation each judged battle was on, so that evidence is counted by conversation."""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("battles", sa.Column("conversation_key", sa.Text))
    op.add_column("battles", sa.Column("failure", sa.Text))
    op.drop_index("ix_battles_tally", "battles")
    _fill_keys(op.get_bind())
    op.create_index(
        "ix_battles_tally", "battles", ["kind", "voter", "left_id", "right_id", "winner", "conversation_key"]
    )
    op.create_table(
        "judge_checks", sa.Column("judge", sa.Text, primary_key=True), sa.Column("document", sa.JSON, nullable=False)
    )


def _fill_keys(db: sa.Connection) -> None:
    battles = sa.table(
        "battles", sa.column("id"), sa.column("kind"), sa.column("texts", sa.JSON), sa.column("conversation_key")
    )
    judged = sa.select(battles.c.id, battles.c.texts).where(battles.c.kind == "judge", battles.c.texts.is_not(None))
    update, last = battles.update().where(battles.c.id == sa.bindparam("number")), 0
    while rows := db.execute(judged.where(battles.c.id > last).order_by(battles.c.id).limit(2000)).all():
        keys = [
            {"number": number, "conversation_key": _key(texts["conversation"])}
            for number, texts in rows
            if texts and texts.get("conversation")
        ]
        if keys:
            db.execute(update, keys)
        last = rows[-1].id


def _key(conversation: dict[str, Any]) -> str:
    turns = [[turn["sender"], turn["message"]] for turn in conversation["chat_history"]]
    content = json.dumps([conversation["memory"], conversation["prompt"], turns])
    return hashlib.sha256(content.encode()).hexdigest()[:12]
