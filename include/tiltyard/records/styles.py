"""Votes with how their replies differ in style. A battle that was stored without both replies is not among them."""

from collections.abc import Collection, Iterator
from typing import Any

import sqlalchemy as sa

from tiltyard.records import battles as stored_battles
from tiltyard.records import set_aside
from tiltyard.records.tables import STYLE, battles

MOST_RATED = 100_000  # of each kind, and the latest. Each is a row of the fit, where a plain one has a row for a pair


def of_people(db: sa.Connection) -> Iterator[Any]:
    """By voter."""
    return _latest(db, battles.c.voter, battles.c.kind == "human")


def of_judge(db: sa.Connection, names: Collection[str | None], is_rated: sa.ColumnElement[bool]) -> Iterator[Any]:
    """By conversation. The cast keeps SQLite on the index that has the style."""
    voter = sa.cast(battles.c.voter, sa.Text)
    is_own = voter.is_(None) if None in names else voter.in_(names)
    return _latest(db, battles.c.conversation_key, battles.c.kind == "judge", is_own, is_rated)


def judged_between(db: sa.Connection, one: str, other: str, judge: str | None) -> Iterator[Any]:
    """By conversation."""
    return _latest(db, battles.c.conversation_key, stored_battles.among([one, other], kind="judge", voter=judge))


def queued_between(db: sa.Connection, one: str, other: str, without: Collection[str]) -> Iterator[Any]:
    """Those of people in a comparison's queue, by conversation, and without these voters'."""
    among = stored_battles.among([one, other], kind="human")
    return _latest(
        db, battles.c.conversation_key, among, battles.c.run_key.is_not(None), battles.c.voter.not_in(without)
    )


def voted_between(db: sa.Connection, one: str, other: str) -> Iterator[Any]:
    """All of people's, by voter."""
    return _latest(db, battles.c.voter, stored_battles.among([one, other], kind="human"))


def _latest(db: sa.Connection, by: sa.Column[str], *conditions: sa.ColumnElement[bool]) -> Iterator[Any]:
    query = sa.select(by, battles.c.left_id, battles.c.right_id, battles.c.winner, *battles.c[STYLE])
    query = query.where(battles.c.style_length.is_not(None), set_aside.counted(db), *conditions)
    return iter(db.execute(query.order_by(battles.c.id.desc()).limit(MOST_RATED).execution_options(yield_per=500)))
