"""Reading and changing records. A change takes a connection from `Database.write`."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from tiltyard.errors import InputError, TiltyardError
from tiltyard.records import aliases, history, provider_usage, tables
from tiltyard.records.tables import deployments, documents, feedback_totals, projections, scores, standings, submissions
from tiltyard.submission.defaults import Defaults
from tiltyard.submission.deployment import Serving
from tiltyard.submission.names import id_stem, versioned_id
from tiltyard.submission.record import DEPLOYMENT_COLUMNS, PublicRecord, Record, deployment_fields, new_record
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.runs import Assignment, credited, dag_id, now
from tiltyard.submission.scores.score import Score, ScoreFields, flat_fields
from tiltyard.submission.status import LIVE, MOVES, Status
from tiltyard.submission.votes.feedback import FeedbackTotals
from tiltyard.submission.votes.standing import Standing
from tiltyard.validation import brief

BATCH = 500
_OWNER = submissions.c.submission_id
# These change without the record being saved, so its document and its projection leave them out.
_APART = deployment_fields("", False) | Standing().model_dump() | dict(FeedbackTotals()) | provider_usage.record_field()
_IN_DOCUMENT = PublicRecord.model_fields.keys() - ScoreFields.model_fields.keys() - _APART.keys()
WITH_PARTS = (
    submissions.outerjoin(deployments)
    .outerjoin(standings)
    .outerjoin(feedback_totals, feedback_totals.c.submission_id == _OWNER)
    .outerjoin(tables.provider_usage, tables.provider_usage.c.submission_id == _OWNER)
)
ROWS_APART = (submissions.c.status.in_(LIVE), *deployments.c[DEPLOYMENT_COLUMNS], *provider_usage.COLUMNS)
_WHOLE = (
    sa.select(_OWNER, documents.c.internal, documents.c.document, standings.c.document, feedback_totals.c.document)
    .add_columns(*ROWS_APART)
    .select_from(WITH_PARTS.join(documents, documents.c.submission_id == _OWNER))
    .order_by(submissions.c.timestamp)
)
_SCORES = scores.select().where(scores.c.submission_id.in_(sa.bindparam("ids"))).order_by(scores.c.kind)
# Of the submissions that share a name.
_MEANT_FIRST = (LIVE, {Status.PENDING}, {Status.INACTIVE})
_WORST_FIRST: tuple[Serving, ...] = ("down", "starting", "idle")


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
    rollout, stem = Assignment(dag_id=dag_id("submission"), run_id=run_id), id_stem(request)
    version = 1 + len(column(db, "status", stem=stem))  # records are never deleted
    record = new_record(versioned_id(stem, version), request, rollout, user, defaults)
    record = record.replace(is_internal_developer=internal)
    record = record.with_internal(holds_all_members=internal and record.is_blend)
    db.execute(submissions.insert().values(stem=stem, **_columns(record)))
    _write(db, [record])
    history.add_event(db, record.submission_id, None, record.status, "submitted", credited(run_id, user))
    return record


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


def column(db: sa.Connection, name: str, **equal: str | int) -> dict[str, Any]:
    """One of the fields that are searched, by id and oldest first."""
    query = sa.select(_OWNER, submissions.c[name]).filter_by(**equal)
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


def move(db: sa.Connection, record: Record, status: Status, reason: str, actor: str) -> Record:
    if status not in MOVES[record.status]:
        raise TiltyardError(f"{record.submission_id} cannot go from {record.status} to {status}")
    moved = record.replace(status=status, status_since=now(), status_reason=reason).with_wait(None)
    save(db, moved, stored_status=record.status)
    history.add_event(db, record.submission_id, record.status, status, reason, actor)
    return moved


def save(db: sa.Connection, record: Record, *, stored_status: Status | None = None) -> Record:
    """Store anything but a new status, which goes through `move`."""
    stored_status = stored_status or record.status
    guarded = submissions.update().filter_by(submission_id=record.submission_id, status=stored_status)
    if db.execute(guarded.values(**_columns(record))).rowcount != 1:
        raise TiltyardError(f"{record.submission_id} is no longer {stored_status}")
    _write(db, [record])
    return record


def select(db: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Record]:
    """Oldest first."""
    found = []
    for rows in db.execute(_WHOLE.where(*conditions)).partitions(BATCH):
        their_scores = _scores_of(db, [row.submission_id for row in rows])
        for name, internal, document, standing, totals, *apart in rows:
            fields = flat_fields(their_scores[name]) | document | (standing or {}) | (totals or {})
            fields |= fields_apart(db, name, fields["submissions"], *apart)
            found.append(Record(internal=internal, scores=their_scores[name], **fields))
    return found


def fields_apart(
    db: sa.Connection, submission_id: str, members: Sequence[str], is_live: bool, *row: Any
) -> dict[str, Any]:
    """From the columns of `ROWS_APART`. `members` are a blend's."""
    own, spent = row[: len(DEPLOYMENT_COLUMNS)], row[len(DEPLOYMENT_COLUMNS) :]
    fields = deployment_fields(submission_id, is_live, *own) | provider_usage.record_field(spent)
    if is_live and not fields["deployment_id"]:  # a blend serves as its worst member does, and a provider always
        query = sa.select(deployments.c.serving).join_from(submissions, deployments).where(_OWNER.in_(members))
        found = set(db.scalars(query)) if members else ()
        fields["serving"] = next((each for each in _WORST_FIRST if each in found), "running")
    return fields


def rewrite_all(db: sa.Connection) -> None:
    """After a migration, so that the columns, documents and projections have this release's fields."""
    ids, update = list(db.scalars(sa.select(_OWNER))), submissions.update().where(sa.bindparam("key") == _OWNER)
    for start in range(0, len(ids), BATCH):
        records = select(db, _OWNER.in_(ids[start : start + BATCH]))
        db.execute(update, [_columns(record) | {"key": record.submission_id} for record in records])
        _write(db, records)


def _scores_of(db: sa.Connection, ids: list[str]) -> dict[str, dict[str, Score]]:
    found: dict[str, dict[str, Score]] = defaultdict(dict)
    for row in db.execute(_SCORES, {"ids": ids}).mappings():
        found[row["submission_id"]][row["kind"]] = Score(**row)
    return found


def _columns(record: Record) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in submissions.c if each.name != "stem"}


def _write(db: sa.Connection, records: list[Record]) -> None:
    rows: dict[sa.Table, list[dict[str, Any]]] = {documents: [], scores: [], projections: []}
    for record in records:
        owner, shown = {"submission_id": record.submission_id}, record.public() | _APART
        document = {name: value for name, value in shown.items() if name in _IN_DOCUMENT}
        rows[documents].append(owner | {"document": document, "internal": record.internal.model_dump(mode="json")})
        rows[scores] += [owner | {"kind": kind} | each.model_dump(mode="json") for kind, each in record.scores.items()]
        # Half of a surrogate pair, as an error may quote, would make the text unreadable.
        text = json.dumps(shown, ensure_ascii=False).encode(errors="replace").decode()
        rows[projections].append(owner | {"json": text})
    for table, new in rows.items():
        db.execute(table.delete().where(table.c.submission_id.in_([record.submission_id for record in records])))
        db.execute(table.insert(), new)
