"""A/B tests, and the battles between their members."""

from collections.abc import Sequence
from datetime import datetime
from itertools import permutations
from typing import Any

import sqlalchemy as sa

from tiltyard.records import set_aside
from tiltyard.records.battles import among
from tiltyard.records.tables import ab_tests, battles
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import VoteKind
from tiltyard.submission.votes.study import AbTest


def find(db: sa.Connection, **equal: Any) -> list[AbTest]:
    documents = db.scalars(sa.select(ab_tests.c.document).filter_by(**equal).order_by(ab_tests.c.name))
    return [AbTest.model_validate(document) for document in documents]


def save(db: sa.Connection, test: AbTest) -> None:
    db.execute(ab_tests.delete().filter_by(name=test.name))
    document = test.model_dump(mode="json")
    db.execute(ab_tests.insert().values(name=test.name, is_running=test.ended_at is None, document=document))


def wanted_pairs(db: sa.Connection, kind: VoteKind) -> list[tuple[str, str]]:
    """The battles that running tests are waiting for, on both sides."""
    tests = (test for test in find(db, is_running=True) if test.votes == kind)
    return [pair for test in tests if not is_due(db, test) for pair in permutations(test.members, 2)]


def is_due(db: sa.Connection, test: AbTest, moment: datetime | None = None) -> bool:
    if test.deadline and (moment or now()) >= test.deadline:
        return True
    fought = sa.select(sa.func.count()).select_from(_battles_of(db, test))
    return test.battles is not None and db.scalar(fought) == test.battles


def latest_battle(db: sa.Connection) -> int:
    return db.scalar(sa.select(sa.func.max(battles.c.id))) or 0


def outcomes(db: sa.Connection, test: AbTest) -> Sequence[sa.Row[Any]]:
    """How often each `left_id`, `right_id` and `winner` has come up on each `conversation_key`, as `times`."""
    fought = _battles_of(db, test)
    return db.execute(sa.select(fought, sa.func.count().label("times")).group_by(*fought.c)).all()


def _battles_of(db: sa.Connection, test: AbTest) -> sa.Subquery:
    """Up to its count and its date. The members go on meeting until a reconcile ends the test."""
    query = sa.select(battles.c.left_id, battles.c.right_id, battles.c.winner, battles.c.conversation_key).where(
        battles.c.id > test.after_battle,
        battles.c.timestamp >= test.started_at.replace(microsecond=0),
        battles.c.timestamp < test.deadline if test.deadline else sa.true(),
        set_aside.counted(db),
        among(test.members, kind=test.votes),
    )
    return query.order_by(battles.c.id).limit(test.battles).subquery()
