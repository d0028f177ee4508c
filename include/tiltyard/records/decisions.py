"""What the nightly sweep decided, with the numbers that it went by."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.records.tables import decisions, events
from tiltyard.submission.runs import now
from tiltyard.submission.votes.standing import Rule


class SweepDecision(BaseModel, frozen=True):
    submission_id: str
    action: Literal["deactivate", "spare", "teardown", "reprofile", "keep"]  # a `keep` is reported, not stored
    rule: Rule
    reason: str  # the rule in words, with its numbers
    numbers: dict[str, Any] = {}


def add(db: sa.Connection, run_id: str, decision: SweepDecision) -> None:
    if not find(db, run_id=run_id, submission_id=decision.submission_id, action=decision.action):
        db.execute(decisions.insert().values(run_id=run_id, timestamp=now(), **decision.model_dump(mode="json")))


def find(db: sa.Connection, since: datetime | None = None, **equal: str) -> list[SweepDecision]:
    query = decisions.select().filter_by(**equal).order_by(decisions.c.id)
    rows = db.execute(query if since is None else query.where(decisions.c.timestamp >= since)).mappings()
    return [SweepDecision.model_validate(dict(row)) for row in rows]


def retirement_in_force(db: sa.Connection, submission_id: str) -> SweepDecision | None:
    """The decision that deactivated this model, unless its status has changed since."""
    own = sa.select(sa.func.count()).where(events.c.submission_id == submission_id)
    changes = own.where(events.c.timestamp >= decisions.c.timestamp).scalar_subquery()
    query = decisions.select().filter_by(submission_id=submission_id, action="deactivate").where(changes <= 1)
    row = db.execute(query).mappings().first()
    return SweepDecision.model_validate(dict(row)) if row else None
