"""People's texts move to transcripts, ids get 64 bits, and old traffic gets a table of daily totals."""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

_NUMBERED = (
    *("alias_moves", "battles", "chats", "claims", "decisions", "events"),
    *("feedback", "log_items", "notices", "rating_points", "studies"),
)
_CHATS_A_TRANSCRIPT = 16


class Entry(NamedTuple):
    name: str
    person: str
    timestamp: datetime
    texts: dict[str, Any]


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
    _move("completions", "completion_id", "texts", "texts IS NOT NULL", _of_completion, ("voter", "conversation"))
    _move("battles", "battle_id", "texts", "texts IS NOT NULL AND kind = 'human'", _of_battle)
    _move("feedback", "id", "document", "1 = 1", _of_feedback)
    op.execute("UPDATE battles SET texts = NULL WHERE transcript_id IS NOT NULL")
    op.drop_column("completions", "texts")
    op.drop_column("feedback", "document")
    _hide_conversation_ids(db)
    _drop_peoples_examples(db)


def _move(
    name: str, key: str, column: str, condition: str, entry_of: Callable[[Any], Entry], shared_by: Sequence[str] = ()
) -> None:
    """Rows that agree in the columns `shared_by` share transcripts. Without any, each row has its own."""
    db = op.get_bind()
    op.add_column(name, sa.Column("transcript_id", sa.Text))
    typed = sa.Column("timestamp", sa.DateTime(timezone=True)), sa.Column(column, sa.JSON)
    table = sa.Table(name, sa.MetaData(), *typed, autoload_with=db, resolve_fks=False)
    transcripts = sa.Table("transcripts", sa.MetaData(), autoload_with=db)
    order = [table.c[each] for each in (*shared_by, "timestamp")]
    ordered = list(db.scalars(sa.select(table.c[key]).where(sa.text(condition)).order_by(*order)))
    for start in range(0, len(ordered), 500):
        keys, made, pointers = ordered[start : start + 500], [], []
        rows = db.execute(table.select().where(table.c[key].in_(keys)).order_by(*order)).mappings().all()
        for _, group in groupby(rows, lambda row: [row[each] for each in shared_by or [key]]):
            alike = list(group)
            for first in range(0, len(alike), _CHATS_A_TRANSCRIPT):
                part = alike[first : first + _CHATS_A_TRANSCRIPT]
                made.append(_transcript(list(map(entry_of, part)), db.dialect.name))
                pointers += [{"key": row[key], "transcript_id": made[-1]["id"]} for row in part]
        db.execute(transcripts.insert(), made)
        db.execute(table.update().where(table.c[key] == sa.bindparam("key")), pointers)


def _transcript(entries: list[Entry], dialect: str) -> dict[str, Any]:
    """Each field has a pool of its values. An entry has a value's place in it, and a list as `[start, stop]` runs."""
    pools: dict[str, list[Any]] = {}
    places: dict[tuple[str, str], int] = {}

    def place_of(value: Any, field: str) -> int:
        if (place := places.setdefault((field, repr(value)), len(pools[field]))) == len(pools[field]):
            pools[field].append(value)
        return place

    def pack(value: Any, field: str = "") -> Any:
        if isinstance(value, dict):
            return {name: pack(each, name) for name, each in value.items()}
        pools.setdefault(field, [])
        if not isinstance(value, list):
            return place_of(value, field)
        runs: list[list[int]] = []
        for place in (place_of(each, field) for each in value):
            if runs and runs[-1][1] == place:
                runs[-1][1] += 1
            else:
                runs.append([place, place + 1])
        return runs

    packed = {entry.name: (entry.timestamp.timestamp(), pack(entry.texts)) for entry in entries}
    size = 150 * len(entries) + sum(len(text) for _, text in places)
    document = json.dumps({"entries": packed, "pools": pools, "size": size}, separators=(",", ":"))
    return {
        "id": secrets.token_hex(10),
        "person": entries[0].person,
        "timestamp": min(entry.timestamp for entry in entries),
        # After a page of spaces the text lies in overflow pages, which SQLite zeroes when it is deleted.
        "document": " " * 4096 + document if dialect == "sqlite" else document,
    }


def _digest(*parts: str, length: int) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:length]


def _utc(moment: datetime) -> datetime:
    """SQLite drops the time zone."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _of_completion(row: Any) -> Entry:
    return Entry(row.completion_id, row.voter, _utc(row.timestamp), row.texts)


def _of_battle(row: Any) -> Entry:
    """Texts that had no expiry get their full time from now on, as does feedback."""
    if row.key_name:
        return Entry(row.battle_id, row.voter, _utc(row.timestamp), row.texts)
    user = (row.voter or "").split("/", 1)[-1]
    return Entry(row.battle_id, _digest("person", user, length=20), datetime.now(UTC), row.texts)


def _of_feedback(row: Any) -> Entry:
    person = _digest("person", row.document.get("user_id") or row.sender, length=20)
    return Entry(_digest(row.conversation_id, length=32), person, datetime.now(UTC), row.document)


def _hide_conversation_ids(db: sa.Connection) -> None:
    feedback = sa.table("feedback", sa.column("id"), sa.column("conversation_id"))
    for number, given in db.execute(feedback.select()).all():
        db.execute(feedback.update().filter_by(id=number).values(conversation_id=_digest(given, length=32)))


def _drop_peoples_examples(db: sa.Connection) -> None:
    """A comparison by people's votes held copies of their texts. The battles themselves stay."""
    studies = sa.table("studies", sa.column("id"), sa.column("document", sa.JSON))
    for number, document in db.execute(studies.select()).all():
        if document.get("examples") and re.search("by the stored (human|combined) votes", document["reasons"][0]):
            db.execute(studies.update().filter_by(id=number).values(document=document | {"examples": []}))
