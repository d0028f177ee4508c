"""The chats that came through the gateway."""

import re
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from tiltyard.records import battles, metering, traffic, transcripts
from tiltyard.records.gateway import erasure, keys
from tiltyard.records.metering import Work
from tiltyard.records.tables import chats, completions
from tiltyard.records.transcripts import Entry
from tiltyard.submission.aliases import Side
from tiltyard.submission.guard import GuardOutcome, StoppedReply
from tiltyard.submission.names import digest
from tiltyard.submission.votes.battle import Battle


class Tried(NamedTuple):
    """One model's turn to answer."""

    submission_id: str
    seconds: float | None  # None if it failed
    guard: GuardOutcome | None = None  # None unless the guard judged its reply


@dataclass(slots=True)
class Completion:
    """The gateway fills it in as the request goes on."""

    completion_id: str
    timestamp: datetime
    key_name: str
    voter: str
    conversation: str | None
    retry_of: str | None
    texts: dict[str, Any] | None
    outcome: Literal["answered", "filtered", "failed", "cancelled"] = "cancelled"
    submission_id: str | None = None  # None for a battle, and when no model answered
    alias: str | None = None
    side: Side | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    attempts: list[Tried] = field(default_factory=list)
    spent: Sequence[Work] = ()
    battle: Battle | None = None

    def blank(self) -> None:
        self.texts = None
        self.battle = self.battle and self.battle.without_texts()


class StoppedChat(NamedTuple):
    timestamp: datetime
    key_name: str
    alias: str | None
    guard: GuardOutcome
    turn: str  # the user's last, or a text completion's prompt
    replies: list[StoppedReply]


class Origin(NamedTuple):
    replica_id: str
    made_at: datetime  # rounded down to a second


_COLUMNS = [column.name for column in completions.c if column.name in Completion.__slots__]
_NOT_EXPORTED = ("voter", "conversation", "transcript_id", "transcript")
_ID = re.compile(
    r"chatcmpl-(?P<body>(?P<seconds>[0-9a-f]{8})(?P<replica>[0-9a-f]{8})[0-9a-f]{12})(?P<check>[0-9a-f]{8})"
)
THIS_REPLICA = secrets.token_hex(4)


def new_id(key_name: str) -> str:
    """It says when, where and for which key it was made, so that any gateway knows whether to wait for its row."""
    body = f"{int(time.time()):08x}{THIS_REPLICA}{secrets.token_hex(6)}"
    return f"chatcmpl-{body}{digest(key_name, body, length=8)}"


def origin_of(completion_id: str, key_name: str) -> Origin | None:
    """None if it was not made for this key. Only the stored row proves that it was."""
    found = _ID.fullmatch(completion_id)
    if not found or found["check"] != digest(key_name, found["body"], length=8):
        return None
    return Origin(found["replica"], datetime.fromtimestamp(int(found["seconds"], 16), UTC))


def add(db: sa.Connection, batch: Sequence[Completion]) -> None:
    """One that is there already is not counted again, so a batch may be sent twice."""
    keys.lock(db, list({each.key_name for each in batch}))
    forgotten = erasure.recent(db)
    for each in batch:
        if (erased := forgotten.get(each.voter)) and each.timestamp <= erased:
            each.blank()
            each.voter, each.conversation = erasure.nobody(each.voter, erased), None
    by_id, key = {each.completion_id: each for each in batch}, completions.c.completion_id
    stored = set(db.scalars(sa.select(key).where(key.in_(by_id))))
    if not (new := [each for each in by_id.values() if each.completion_id not in stored]):
        return
    entries = [
        Entry(
            each.completion_id,
            each.voter,
            each.timestamp,
            each.texts,
            each.texts.get("messages", ()),
            each.conversation,
        )
        for each in new
        if each.texts
    ]
    kept = dict(zip((entry.name for entry in entries), transcripts.add(db, entries), strict=True))
    rows = [
        {name: getattr(each, name) for name in _COLUMNS} | {"transcript_id": kept.get(each.completion_id)}
        for each in new
    ]
    db.execute(completions.insert(), rows)

    attempts = [
        tried._asdict() | {"timestamp": each.timestamp, "alias": each.alias, "completion_id": each.completion_id}
        for each in new
        for tried in each.attempts
    ]
    if attempts:
        db.execute(chats.insert(), attempts)
    metering.add(db, (metering.Chat(each.timestamp, each.spent, each.alias, each.key_name) for each in new))
    battles.add(db, [each.battle.model_copy(update={"voter": each.voter}) for each in new if each.battle])
    by_key = defaultdict(list)
    for each in new:
        by_key[each.key_name].append(each)
    for name, own in by_key.items():
        keys.add_usage(
            db,
            name,
            keys.Use(max(each.timestamp for each in own)),
            requests=len(own),
            errors=sum(each.outcome == "failed" for each in own),
            prompt_tokens=sum(each.prompt_tokens for each in own),
            completion_tokens=sum(each.completion_tokens for each in own),
        )


def get(db: sa.Connection, completion_id: str, key_name: str) -> sa.Row[Any] | None:
    return db.execute(completions.select().filter_by(completion_id=completion_id, key_name=key_name)).first()


def note_feedback(db: sa.Connection, stored: sa.Row[Any], ratings: dict[str, bool], comment: str | None) -> None:
    if ratings:
        db.execute(completions.update().filter_by(completion_id=stored.completion_id).values(ratings))
    if comment:
        transcripts.amend(db, stored.transcript_id, stored.completion_id, {"comment": comment})


def export(
    db: sa.Connection, submission_id: str | None = None, alias: str | None = None, only_stopped: bool = False
) -> Iterator[dict[str, Any]]:
    """Oldest first, with the texts that are still kept."""
    query = transcripts.select(completions).order_by(completions.c.timestamp).execution_options(yield_per=100)
    whose = {name: value for name, value in (("submission_id", submission_id), ("alias", alias)) if value}
    parts: Iterable[sa.Select[Any]] = [query.filter_by(**whose)]
    if only_stopped:
        # By the model's attempt, as a completion of the arena names no model. In parts, or all the texts are sorted.
        stopped = sa.select(chats.c.completion_id).filter_by(**whose).where(traffic.WAS_STOPPED)
        found = db.scalars(stopped.group_by(chats.c.completion_id).order_by(sa.func.min(chats.c.timestamp)))
        parts = (query.where(completions.c.completion_id.in_(ids)) for ids in found.partitions(100))
    for row in chain.from_iterable(map(db.execute, parts)):
        shown = {name: value for name, value in row._mapping.items() if name not in _NOT_EXPORTED}
        yield shown | {"timestamp": row.timestamp.isoformat()} | transcripts.texts_of(row, row.completion_id)


def latest_stopped(db: sa.Connection, submission_id: str, alias: str | None, limit: int) -> Iterator[StoppedChat]:
    """Newest first. One whose texts are gone has no turn and no replies."""
    query = transcripts.select(completions).add_columns(chats.c.guard)
    query = query.join_from(completions, chats, chats.c.completion_id == completions.c.completion_id)
    query = query.where(traffic.WAS_STOPPED, chats.c.submission_id == submission_id)
    if alias:
        query = query.where(chats.c.alias == alias)
    for row in db.execute(query.order_by(chats.c.timestamp.desc()).limit(limit)):
        texts = transcripts.texts_of(row, row.completion_id)
        replies = [StoppedReply(**each) for each in texts.get("stopped", ()) if each["submission_id"] == submission_id]
        turns = [each["content"] for each in texts.get("messages", ()) if each["role"] == "user"]
        turn = turns[-1] if turns else str(texts.get("prompt", ""))
        yield StoppedChat(row.timestamp, row.key_name, row.alias, row.guard, turn, replies)
