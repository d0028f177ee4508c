"""Replaces old rows of traffic with one row for each model and day."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.records.tables import battles, chats, completions, daily_traffic, insert

_COUNTS = ("requests", "errors", "prompt_tokens", "completion_tokens")


class RolledUp(BaseModel, frozen=True):
    until: date
    requests: int
    errors: int
    prompt_tokens: int  # these two are of its replies through the gateway, the arena's aside
    completion_tokens: int


def roll_up(db: sa.Connection, before: datetime, limit: int) -> int:
    """Of so many rows of each table at most. Returns how many rows went."""

    def take(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> Sequence[sa.Row[Any]]:
        [key] = table.primary_key
        old = sa.select(key).where(table.c.timestamp < before, *conditions).limit(limit)
        return db.execute(table.delete().where(key.in_(old)).returning(table)).all()

    days: dict[tuple[str, date], Counter[str]] = defaultdict(Counter)
    for row in (old_chats := take(chats)):
        days[row.submission_id, row.timestamp.date()].update(requests=1, errors=int(row.seconds is None))
    for row in (old_completions := take(completions)):
        if row.submission_id:
            tokens = {"prompt_tokens": row.prompt_tokens, "completion_tokens": row.completion_tokens}
            days[row.submission_id, row.timestamp.date()].update(tokens)
    for (submission_id, day), counts in sorted(days.items()):
        first = insert(db, daily_traffic).values(submission_id=submission_id, day=day, **counts)
        sums = {name: daily_traffic.c[name] + count for name, count in counts.items()}
        db.execute(first.on_conflict_do_update(index_elements=daily_traffic.primary_key, set_=sums))
    # A judged battle without a winner waits to be judged again. The cast keeps SQLite on the index of the unvoted.
    abandoned = take(battles, battles.c.winner.is_(None), sa.cast(battles.c.kind, sa.Text) == "human")
    return len(old_chats) + len(old_completions) + len(abandoned)


def totals(db: sa.Connection, submission_id: str) -> RolledUp | None:
    sums = (sa.func.sum(daily_traffic.c[name]).label(name) for name in _COUNTS)
    query = sa.select(sa.func.max(daily_traffic.c.day).label("until"), *sums).filter_by(submission_id=submission_id)
    return RolledUp(**row._mapping) if (row := db.execute(query).one()).until else None
