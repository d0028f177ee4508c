"""A/B tests, and the battles between their members."""

from collections import Counter
from datetime import datetime
from itertools import permutations
from typing import Any

import sqlalchemy as sa

from tiltyard.records.arena import set_aside
from tiltyard.records.battles import among
from tiltyard.records.tables import ab_tests, battles
from tiltyard.submission.runs import now
from tiltyard.submission.votes.ab_test import AbTest
from tiltyard.submission.votes.battle import VoteKind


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
    has_fought = test.battles and outcomes(db, test).total() >= test.battles
    return bool(has_fought) or any((moment or now()) >= end for end in (test.until, test.expires_at) if end)


def latest_battle(db: sa.Connection) -> int:
    return db.scalar(sa.select(sa.func.max(battles.c.id))) or 0


def outcomes(db: sa.Connection, test: AbTest) -> Counter[tuple[str, str, str]]:
    """How often each left, right and winner has come up in the test."""
    columns = battles.c.left_id, battles.c.right_id, battles.c.winner
    query = sa.select(*columns, sa.func.count()).where(
        battles.c.id > test.after_battle,
        battles.c.timestamp >= test.started_at.replace(microsecond=0),
        set_aside.counted(db),
        among(test.members, kind=test.votes),
    )
    return Counter(
        {(left, right, winner): count for left, right, winner, count in db.execute(query.group_by(*columns))}
    )
