"""The stored votes that a file's are checked against."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from tiltyard.records import transcripts
from tiltyard.records.tables import battles

_BATCH = 5_000
_FORGOTTEN = re.compile(r"(.*/)?forgotten-[0-9a-f]+")  # as `erasure.nobody` names a voter
_OUTCOME = battles.c.left_id.label("left"), battles.c.right_id.label("right"), battles.c.winner, battles.c.kind


def outcomes(db: sa.Connection, battle_ids: Sequence[str]) -> dict[str, tuple[Any, ...]]:
    """The left, right, winner and kind of those that are stored."""
    parts = (battle_ids[start : start + _BATCH] for start in range(0, len(battle_ids), _BATCH))
    queries = (sa.select(battles.c.battle_id, *_OUTCOME).where(battles.c.battle_id.in_(part)) for part in parts)
    return {row.battle_id: tuple(row[1:]) for query in queries for row in db.execute(query)}


def with_id_prefix(
    db: sa.Connection, prefix: str, *, with_texts: bool
) -> Iterator[tuple[sa.Row[Any], str | None, transcripts.Texts]]:
    """Oldest first, each with its voter and its texts unless those were erased."""
    query: sa.Select[Any] = sa.select(battles.c.battle_id, *_OUTCOME, battles.c.voter, battles.c.timestamp)
    if with_texts:
        query = query.add_columns(battles.c.texts, transcripts.select(battles).selected_columns.transcript)
    query = query.where(battles.c.battle_id.startswith(prefix)).order_by(battles.c.id)
    for row in db.execute(query.execution_options(yield_per=500)):
        texts = row.texts or transcripts.texts_of(row, row.battle_id) if with_texts else {}
        yield row, None if _FORGOTTEN.fullmatch(row.voter or "") else row.voter, texts
