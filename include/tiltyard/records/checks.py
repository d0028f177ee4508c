"""How two models did on expectations. A draw is one reply from each, and the first to be stored stays."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from tiltyard.records.tables import check_draws, insert

_LOST = check_draws.c.old_met & ~check_draws.c.new_met
_WON = check_draws.c.new_met & ~check_draws.c.old_met


class Draw(NamedTuple):
    new_id: str
    old_id: str
    check_key: str
    number: int
    new_met: bool
    old_met: bool
    new_reply: str | None  # these two only where the old model alone met it
    old_reply: str | None


def add(db: sa.Connection, draws: Sequence[Draw]) -> None:
    db.execute(insert(db, check_draws).on_conflict_do_nothing(), [draw._asdict() for draw in draws])


def totals(db: sa.Connection, new: str, old: str) -> dict[str, tuple[int, ...]]:
    """For each expectation: its draws, those that the new model met, those that it lost, and those that it won."""
    counts = (sa.func.count().filter(outcome) for outcome in (check_draws.c.new_met, _LOST, _WON))
    query = sa.select(check_draws.c.check_key, sa.func.count(), *counts).filter_by(new_id=new, old_id=old)
    return {key: tuple(numbers) for key, *numbers in db.execute(query.group_by(check_draws.c.check_key))}


def first_lost(db: sa.Connection, new: str, old: str, check_key: str) -> Draw:
    query = check_draws.select().filter_by(new_id=new, old_id=old, check_key=check_key).where(_LOST)
    return Draw(*db.execute(query.order_by(check_draws.c.number).limit(1)).one())
