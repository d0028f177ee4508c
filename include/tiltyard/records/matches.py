"""What each run of `compare` and `tune` was held on. It is stored at the start, so a run that fails leaves it too."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.records.tables import insert, matches
from tiltyard.submission.names import digest
from tiltyard.submission.runs import Run


class Match(BaseModel, frozen=True):
    match_id: str
    run_id: str
    run_key: str
    new_id: str  # in a tuning, both are the start
    old_id: str
    judge: str | None  # pinned, or `people`. A run without battles needs none
    is_judge_named: bool  # by an operator, in place of the default one
    dataset: str | None  # null for a default set that has no name
    is_traffic: bool
    voting_ends: datetime | None = None  # while its queue is open
    is_spent: bool = False  # its budget or its set allows no more battles


def id_of(run: Run) -> str:
    return digest(run.key, str(run.due_at and run.due_at.timestamp()), length=24)


def add(db: sa.Connection, match: Match) -> Match:
    """Returns the one that stands, as another task of the run may have been first."""
    db.execute(insert(db, matches).values(match.model_dump()).on_conflict_do_nothing())
    return get(db, match.match_id) or match


def get(db: sa.Connection, match_id: str) -> Match | None:
    return next(iter(_select(db, matches.c.match_id == match_id)), None)


def update(db: sa.Connection, match: Match, **values: Any) -> None:
    db.execute(matches.update().filter_by(match_id=match.match_id).values(values))


def between(db: sa.Connection, one: str, other: str) -> list[Match]:
    """Whichever was the new model."""
    new, old = matches.c.new_id, matches.c.old_id
    return _select(db, ((new == one) & (old == other)) | ((new == other) & (old == one)))


def with_open_queues(db: sa.Connection) -> list[Match]:
    return _select(db, matches.c.voting_ends.is_not(None))


def _select(db: sa.Connection, condition: sa.ColumnElement[bool]) -> list[Match]:
    rows = db.execute(matches.select().where(condition).order_by(matches.c.run_id))
    return [Match(**row) for row in rows.mappings()]
