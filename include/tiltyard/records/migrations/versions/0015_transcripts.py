"""People's texts move to transcripts, ids get 64 bits, and old traffic gets a table of daily totals."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

from tiltyard.records import transcripts
from tiltyard.records.tables import UtcTime
from tiltyard.records.transcripts import Entry
from tiltyard.submission.names import digest

revision = "0015"
down_revision = "0014"

_NUMBERED = (
    *("alias_moves", "battles", "chats", "claims", "decisions", "events"),
    *("feedback", "log_items", "notices", "rating_points", "studies"),
)


def upgrade() -> None:
    db = op.get_bind()
    if db.dialect.name == "postgresql":  # SQLite's have 64 bits already
        for name in _NUMBERED:
            op.alter_column(name, "id", type_=sa.BigInteger)
            op.execute(f"ALTER SEQUENCE {db.scalar(sa.func.pg_get_serial_sequence(name, 'id'))} AS bigint")
    op.create_table(
        "daily_traffic",
        sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id"), primary_key=True),
        sa.Column("day", sa.Date, primary_key=True),
        *(
            sa.Column(name, sa.BigInteger, nullable=False, server_default="0")
            for name in ("requests", "errors", "prompt_tokens", "completion_tokens")
        ),
    )
    op.create_table(
        "transcripts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False, index=True),
        sa.Column("link", sa.Text, index=True),
        sa.Column("timestamp", sa.DateTime(timezone=True), nullable=False, index=True),
        sa.Column("document", sa.Text, nullable=False),
    )
    for name in ("completions", "battles"):
        op.drop_index(f"ix_{name}_to_blank", name)
    for name in ("completions", "chats"):
        op.create_index(f"ix_{name}_timestamp", name, ["timestamp"])

    op.execute("DELETE FROM feedback WHERE sender = ''")  # the gateway's, which its completions hold too
    _move("completions", "completion_id", "texts", "texts IS NOT NULL", _of_completion)
    _move("battles", "battle_id", "texts", "texts IS NOT NULL AND kind = 'human'", _of_battle)
    _move("feedback", "id", "document", "1 = 1", _of_feedback)
    op.execute("UPDATE battles SET texts = NULL WHERE transcript_id IS NOT NULL")
    op.drop_column("completions", "texts")
    op.drop_column("feedback", "document")
    _hide_conversation_ids(db)
    _drop_peoples_examples(db)


def _move(name: str, key: str, column: str, condition: str, entry_of: Callable[[Any], Entry]) -> None:
    db = op.get_bind()
    op.add_column(name, sa.Column("transcript_id", sa.Text))
    typed = sa.Column("timestamp", UtcTime), sa.Column(column, sa.JSON)
    table = sa.Table(name, sa.MetaData(), *typed, autoload_with=db, resolve_fks=False)
    ordered = list(db.scalars(sa.select(table.c[key]).where(sa.text(condition)).order_by(table.c.timestamp)))
    for start in range(0, len(ordered), 500):
        keys = ordered[start : start + 500]
        rows = db.execute(table.select().where(table.c[key].in_(keys)).order_by(table.c.timestamp)).mappings().all()
        ids = transcripts.add(db, [entry_of(row) for row in rows])
        pointers = [{"key": row[key], "transcript_id": found} for row, found in zip(rows, ids, strict=True)]
        db.execute(table.update().where(table.c[key] == sa.bindparam("key")), pointers)


def _of_completion(row: Any) -> Entry:
    turns = row.texts.get("messages", ())
    return Entry(row.completion_id, row.voter, row.timestamp, row.texts, turns, row.conversation)


def _of_battle(row: Any) -> Entry:
    """Texts that had no expiry get their full time from now on, as does feedback."""
    if row.key_name:
        turns = (row.texts.get("conversation") or {}).get("chat_history", ())
        return Entry(row.battle_id, row.voter, row.timestamp, row.texts, turns)
    user = (row.voter or "").split("/", 1)[-1]
    return Entry(row.battle_id, transcripts.person(user), datetime.now(UTC), row.texts)


def _of_feedback(row: Any) -> Entry:
    person = transcripts.person(row.document.get("user_id") or row.sender)
    return Entry(digest(row.conversation_id, length=32), person, datetime.now(UTC), row.document)


def _hide_conversation_ids(db: sa.Connection) -> None:
    feedback = sa.table("feedback", sa.column("id"), sa.column("conversation_id"))
    for number, given in db.execute(feedback.select()).all():
        db.execute(feedback.update().filter_by(id=number).values(conversation_id=digest(given, length=32)))


def _drop_peoples_examples(db: sa.Connection) -> None:
    """A comparison by people's votes held copies of their texts. The battles themselves stay."""
    studies = sa.table("studies", sa.column("id"), sa.column("document", sa.JSON))
    for number, document in db.execute(studies.select()).all():
        if document.get("examples") and re.search("by the stored (human|combined) votes", document["reasons"][0]):
            db.execute(studies.update().filter_by(id=number).values(document=document | {"examples": []}))
