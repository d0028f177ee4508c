"""Reads over many submissions for an operator, which never build their records."""

from collections.abc import Collection, Iterator
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.records.decisions import SweepDecision
from tiltyard.records.tables import decisions, documents, submissions
from tiltyard.submission.deployment import Stay
from tiltyard.submission.status import Status

_BATCH = 500


class Brief(BaseModel, frozen=True):
    """Enough to name a submission."""

    submission_id: str
    model_name: str
    developer_uid: str
    status: Status


class PastDecision(SweepDecision, frozen=True):
    run_id: str
    timestamp: datetime


_BRIEF = sa.select(*(submissions.c[name] for name in Brief.model_fields)).order_by(submissions.c.timestamp)


def briefs(db: sa.Connection, ids: Collection[str]) -> dict[str, Brief]:
    return {each.submission_id: each for each in _briefs(db, submissions.c.submission_id.in_(ids))}


def briefs_with_status(db: sa.Connection, statuses: Collection[Status]) -> list[Brief]:
    """Oldest first."""
    return _briefs(db, submissions.c.status.in_(statuses))


def members_by_deployment(db: sa.Connection) -> dict[str, list[Brief]]:
    members: dict[str, list[Brief]] = {}
    query = _BRIEF.add_columns(submissions.c.deployment_id).where(submissions.c.deployment_id.is_not(None))
    for row in db.execute(query).mappings():
        members.setdefault(row["deployment_id"], []).append(Brief(**row))
    return members


def stays_since(db: sa.Connection, since: datetime) -> Iterator[tuple[str, list[Stay]]]:
    """Of each submission that may have held room since then: its submitter and stays."""
    # PostgreSQL cannot look into JSON that has a NUL anywhere, as a submitter's text may.
    is_sqlite, own = db.dialect.name == "sqlite", submissions.c
    part = documents.c.internal["stays"] if is_sqlite else documents.c.internal
    query = sa.select(own.developer_uid, part).join_from(submissions, documents)
    query = query.where(own.deployment_id.is_not(None) | (own.status_since >= since))
    for submitter, found in db.execute(query.execution_options(yield_per=_BATCH)):
        stays = found if is_sqlite else found.get("stays")
        yield submitter, [Stay(**each) for each in stays or []]


def past_decisions(db: sa.Connection, limit: int, offset: int = 0) -> list[PastDecision]:
    """Newest first."""
    rows = db.execute(decisions.select().order_by(decisions.c.id.desc()).limit(limit).offset(offset))
    return [PastDecision(**row) for row in rows.mappings()]


def _briefs(db: sa.Connection, condition: sa.ColumnElement[bool]) -> list[Brief]:
    return [Brief(**row) for row in db.execute(_BRIEF.where(condition)).mappings()]
