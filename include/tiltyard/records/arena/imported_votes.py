"""The stored votes that a file's are checked against."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from tiltyard.records.tables import battles

_BATCH = 5_000
_OUTCOME = battles.c.left_id.label("left"), battles.c.right_id.label("right"), battles.c.winner, battles.c.kind


def outcomes(db: sa.Connection, battle_ids: Sequence[str]) -> dict[str, tuple[Any, ...]]:
    """The left, right, winner and kind of those that are stored."""
    parts = (battle_ids[start : start + _BATCH] for start in range(0, len(battle_ids), _BATCH))
    queries = (sa.select(battles.c.battle_id, *_OUTCOME).where(battles.c.battle_id.in_(part)) for part in parts)
    return {row.battle_id: tuple(row[1:]) for query in queries for row in db.execute(query)}


def with_id_prefix(db: sa.Connection, prefix: str, *, with_texts: bool) -> Iterator[sa.Row[Any]]:
    """Oldest first."""
    texts = battles.c.texts if with_texts else sa.null().label("texts")
    query = sa.select(battles.c.battle_id, *_OUTCOME, battles.c.voter, battles.c.timestamp, texts)
    query = query.where(battles.c.battle_id.startswith(prefix)).order_by(battles.c.id)
    return iter(db.execute(query.execution_options(yield_per=_BATCH)))
