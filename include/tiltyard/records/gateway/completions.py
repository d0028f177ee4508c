"""The chats that came through the gateway."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from tiltyard.records import battles
from tiltyard.records.gateway import erasure, keys
from tiltyard.records.tables import chats, completions, insert
from tiltyard.submission.aliases import Side
from tiltyard.submission.votes.battle import Battle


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
    outcome: Literal["answered", "failed", "cancelled"] = "cancelled"
    submission_id: str | None = None  # None for a battle, and when no model answered
    alias: str | None = None
    side: Side | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    attempts: list[tuple[str, float | None]] = field(default_factory=list)  # each model's seconds; None if it failed
    battle: Battle | None = None

    def blank(self) -> None:
        self.texts = None
        self.battle = self.battle and self.battle.without_texts()


_COLUMNS = [column.name for column in completions.c if column.name in Completion.__slots__]


def add(db: sa.Connection, batch: Sequence[Completion]) -> None:
    """One that is there already is not counted again, so a batch may be sent twice."""
    keys.lock(db, list({each.key_name for each in batch}))
    forgotten = erasure.recent(db)
    for each in batch:
        if (erased := forgotten.get(each.voter)) and each.timestamp <= erased:
            each.blank()
            each.voter, each.conversation = erasure.nobody(each.key_name, erased), None
    unless_stored = insert(db, completions).on_conflict_do_nothing().returning(completions.c.completion_id)
    added = set(db.scalars(unless_stored, [{name: getattr(each, name) for name in _COLUMNS} for each in batch]))
    new = [each for each in batch if each.completion_id in added]

    attempts = [
        {"submission_id": name, "timestamp": each.timestamp, "seconds": seconds, "alias": each.alias}
        for each in new
        for name, seconds in each.attempts
    ]
    if attempts:
        db.execute(chats.insert(), attempts)
    battles.add(db, [each.battle.model_copy(update={"voter": each.voter}) for each in new if each.battle])
    by_key = defaultdict(list)
    for each in new:
        by_key[each.key_name].append(each)
    for name, own in by_key.items():
        keys.add_usage(
            db,
            name,
            used_at=max(each.timestamp for each in own),
            requests=len(own),
            errors=sum(each.outcome == "failed" for each in own),
            prompt_tokens=sum(each.prompt_tokens for each in own),
            completion_tokens=sum(each.completion_tokens for each in own),
        )


def get(db: sa.Connection, completion_id: str, key_name: str) -> sa.Row[Any] | None:
    return db.execute(completions.select().filter_by(completion_id=completion_id, key_name=key_name)).first()


def note_feedback(db: sa.Connection, stored: sa.Row[Any], ratings: dict[str, bool], comment: str | None) -> None:
    """A comment is kept only with the chat's other texts, and goes when they do."""
    this = completions.update().filter_by(completion_id=stored.completion_id)
    if ratings:
        db.execute(this.values(ratings))
    if comment and stored.texts:
        db.execute(this.where(completions.c.texts.is_not(None)).values(texts=stored.texts | {"comment": comment}))


def export(db: sa.Connection, submission_id: str | None = None) -> Iterator[dict[str, Any]]:
    """Oldest first, with the texts that are still kept."""
    query = completions.select().order_by(completions.c.timestamp)
    if submission_id:
        query = query.filter_by(submission_id=submission_id)
    for row in db.execute(query.execution_options(yield_per=1000)).mappings():
        shown = {name: value for name, value in row.items() if name not in ("texts", "voter", "conversation")}
        yield shown | {"timestamp": row["timestamp"].isoformat()} | (row["texts"] or {})
