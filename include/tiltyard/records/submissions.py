"""Reading and changing records. A change takes a connection from `Database.write`."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.errors import InputError, TiltyardError
from tiltyard.records import aliases, history
from tiltyard.records.tables import documents, feedback_totals, standings, submissions
from tiltyard.submission.defaults import Defaults
from tiltyard.submission.names import id_stem, versioned_id
from tiltyard.submission.record import Record, new_record
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.runs import Assignment, dag_id, now
from tiltyard.submission.status import LIVE, MOVES, Status
from tiltyard.submission.votes.feedback import FeedbackTotals
from tiltyard.submission.votes.standing import Standing
from tiltyard.validation import brief

BATCH = 500
_OWNER = submissions.c.submission_id
# These are stored apart, as ratings and feedback change them without saving the record.
_PARTS: dict[sa.Table, BaseModel] = {standings: Standing(), feedback_totals: FeedbackTotals()}
_WHOLE = (
    submissions.join(documents)
    .outerjoin(standings, standings.c.submission_id == _OWNER)
    .outerjoin(feedback_totals, feedback_totals.c.submission_id == _OWNER)
)
_NOT_IN_DOCUMENT = {name for part in _PARTS.values() for name in part.model_dump()}
# Of the submissions that share a name.
_MEANT_FIRST = (LIVE, {Status.PENDING}, {Status.INACTIVE})


class UnknownSubmission(InputError):
    pass


def register(
    db: sa.Connection,
    run_id: str,
    request: SubmissionRequest,
    user: str,
    defaults: Defaults | None = None,
    *,
    internal: bool = False,
) -> Record:
    """Make the run's pending record, or return the one that it has."""
    if existing := of_run(db, run_id):
        return existing
    rollout = Assignment(dag_id=dag_id("submission"), run_id=run_id)
    record = new_record(next_id(db, request), request, rollout, user, defaults).replace(is_internal_developer=internal)
    db.execute(submissions.insert().values(stem=id_stem(request), **_columns(record)))
    db.execute(documents.insert().values(submission_id=record.submission_id, **_documents(record)))
    history.add_event(db, record.submission_id, None, record.status, "submitted", user)
    return record


def next_id(db: sa.Connection, request: SubmissionRequest) -> str:
    stem = id_stem(request)
    # Records are never deleted, so the count is the last version.
    return versioned_id(stem, 1 + (db.scalar(sa.select(sa.func.count()).where(submissions.c.stem == stem)) or 0))


def get(db: sa.Connection, submission_id: str) -> Record:
    found = select(db, submissions.c.submission_id == submission_id) if submission_id.isprintable() else []
    if not found:
        raise UnknownSubmission(f"there is no submission {brief(submission_id)}")
    return found[0]


def named(db: sa.Connection, name: str) -> Record:
    """What a person means by an id, an alias or a model's name, in that order."""
    with suppress(UnknownSubmission):
        return get(db, name)
    if alias := aliases.find(db).get(name):
        return get(db, alias.submission_id)
    namesakes = statuses(db, list(Status), model_name=name) if name.isprintable() else {}
    for among in _MEANT_FIRST:
        found = [each for each, status in namesakes.items() if status in among]
        if len(found) > 1:
            raise InputError(f"several submissions are named {brief(name)}; use an id, such as {found[-1]}")
        if found:
            return get(db, found[0])
    # The rest hold nothing, and can only be read or resubmitted.
    return get(db, next(reversed(namesakes), name))


def of_run(db: sa.Connection, run_id: str) -> Record | None:
    return next(iter(select(db, submissions.c.run_id == run_id)), None)


def find(db: sa.Connection, statuses: Collection[Status] | None = None, developer: str | None = None) -> list[Record]:
    """Oldest first."""
    return select(
        db,
        sa.true() if statuses is None else submissions.c.status.in_(list(statuses)),
        sa.true() if developer is None else submissions.c.developer_uid == developer,
    )


def statuses(db: sa.Connection, among: Collection[Status], **equal: str) -> dict[str, Status]:
    """By id and oldest first, without reading the documents."""
    query = sa.select(_OWNER, submissions.c.status).filter_by(**equal).where(submissions.c.status.in_(among))
    return {name: Status(status) for name, status in db.execute(query.order_by(submissions.c.timestamp))}


def inactive_since(db: sa.Connection) -> dict[str, datetime]:
    query = sa.select(_OWNER, submissions.c.status_since).filter_by(status=Status.INACTIVE)
    return dict(db.execute(query.order_by(submissions.c.timestamp)).all())


def turnover(db: sa.Connection, since: datetime) -> tuple[int, ...]:
    """How many went live since then, how many left, and how many are live."""
    deployed_at, is_live = submissions.c.deployed_at, submissions.c.status.in_(LIVE)
    left = deployed_at.is_not(None) & ~is_live & (submissions.c.status_since >= since)
    return db.execute(
        sa.select(*(sa.func.count().filter(each) for each in (deployed_at >= since, left, is_live)))
    ).one()


def blends_of(db: sa.Connection, member: str) -> list[Record]:
    """Those that are live, or on their way."""
    blends = select(db, submissions.c.model_repo.is_(None), submissions.c.status.in_([*LIVE, Status.PENDING]))
    return [blend for blend in blends if member in blend.submissions]


def model_names(db: sa.Connection) -> dict[str, str]:
    query = sa.select(submissions.c.submission_id, submissions.c.model_name)
    return dict(db.execute(query).all())


def save(db: sa.Connection, record: Record) -> Record:
    """Store anything but a new status, which goes through `move`."""
    return _store(db, record, stored_status=record.status)


def move(db: sa.Connection, record: Record, status: Status, reason: str, actor: str) -> Record:
    if status not in MOVES[record.status]:
        raise TiltyardError(f"{record.submission_id} cannot go from {record.status} to {status}")
    moved = record.replace(status=status, status_since=now(), status_reason=reason).with_wait(None)
    _store(db, moved, stored_status=record.status)
    history.add_event(db, record.submission_id, record.status, status, reason, actor)
    return moved


def _store(db: sa.Connection, record: Record, stored_status: Status) -> Record:
    guarded = submissions.update().filter_by(submission_id=record.submission_id, status=stored_status)
    if db.execute(guarded.values(**_columns(record))).rowcount != 1:
        raise TiltyardError(f"{record.submission_id} is no longer {stored_status}")
    db.execute(documents.update().filter_by(submission_id=record.submission_id).values(_documents(record)))
    return record


def select(db: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Record]:
    query = sa.select(documents.c.internal, documents.c.document, *(part.c.document for part in _PARTS))
    rows = db.execute(query.select_from(_WHOLE).where(*conditions).order_by(submissions.c.timestamp))
    return [
        Record(internal=internal, **own | (standing or {}) | (totals or {})) for internal, own, standing, totals in rows
    ]


def public_json(db: sa.Connection, ids: list[str]) -> dict[str, str]:
    """Each one's `public()` as JSON. It is joined from the stored texts, as parsing them takes ten times as long."""
    parts = (
        sa.func.coalesce(sa.cast(part.c.document, sa.Text), none.model_dump_json()) for part, none in _PARTS.items()
    )
    query = sa.select(_OWNER, sa.cast(documents.c.document, sa.Text), *parts).select_from(_WHOLE).where(_OWNER.in_(ids))
    found = {name: "{" + ", ".join(text[1:-1] for text in texts) + "}" for name, *texts in db.execute(query)}
    return {name: found[name] for name in ids}


def rewrite_documents(db: sa.Connection) -> None:
    """After a migration, so that the stored texts have this release's fields."""
    ids = list(db.scalars(sa.select(_OWNER)))
    for start in range(0, len(ids), BATCH):
        records = select(db, _OWNER.in_(ids[start : start + BATCH]))
        rows = [{"owner": record.submission_id, **_documents(record)} for record in records]
        db.execute(documents.update().where(documents.c.submission_id == sa.bindparam("owner")), rows)


def _columns(record: Record) -> dict[str, Any]:
    return {column.name: getattr(record, column.name) for column in submissions.c if column.name != "stem"}


def _documents(record: Record) -> dict[str, Any]:
    document = {name: value for name, value in record.public().items() if name not in _NOT_IN_DOCUMENT}
    return {"document": document, "internal": record.internal.model_dump(mode="json")}
