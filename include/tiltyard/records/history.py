"""What happened to a submission: its events, its log, and why its runs failed."""

from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.records.tables import events, failures, finished_actions, insert, log_items, resolved_names, upsert
from tiltyard.submission.names import digest
from tiltyard.submission.runs import Failure, Run, RunRef, now
from tiltyard.submission.status import Status

MAX_ENTRY = 4_000


class Event(BaseModel):
    timestamp: datetime
    from_status: Status | None
    to_status: Status
    reason: str
    actor: str


class LogItem(BaseModel):
    timestamp: datetime
    level: str
    entry: str
    stage: str | None = None
    dag_id: str | None = None
    run_id: str | None = None
    progress: float | None = None
    awaited: str | None = None  # in a line that tells of a wait


def add_event(db: sa.Connection, submission_id: str, old: Status | None, new: Status, reason: str, actor: str) -> None:
    event = Event(timestamp=now(), from_status=old, to_status=new, reason=_storable(reason), actor=actor)
    db.execute(events.insert().values(submission_id=submission_id, **event.model_dump()))
    add_log(db, submission_id, "ERROR" if new is Status.FAILED else "INFO", f"Now {new}: {reason} ({actor})")


def add_log(
    db: sa.Connection,
    submission_id: str,
    level: str,
    entry: str,
    *,
    stage: str | None = None,
    run: RunRef | None = None,
    progress: float | None = None,
    awaited: str | None = None,
) -> None:
    item = LogItem(
        timestamp=now(), level=level, entry=_storable(entry), stage=stage, progress=progress, awaited=awaited
    )
    origin = {"dag_id": run.dag_id, "run_id": run.run_id} if run else {}
    db.execute(log_items.insert().values(submission_id=submission_id, **item.model_dump() | origin))


def events_of(db: sa.Connection, submission_id: str) -> list[Event]:
    query = events.select().filter_by(submission_id=submission_id).order_by(events.c.id)
    return [Event.model_validate(dict(row)) for row in db.execute(query).mappings()]


def log_of(db: sa.Connection, submission_id: str, *, skip: int = 0, **equal: str) -> list[LogItem]:
    query = log_items.select().filter_by(submission_id=submission_id, **equal).order_by(log_items.c.id).offset(skip)
    return [LogItem.model_validate(dict(row)) for row in db.execute(query).mappings()]


def last_logged(db: sa.Connection, submission_id: str, run: RunRef) -> LogItem | None:
    query = log_items.select().filter_by(submission_id=submission_id, dag_id=run.dag_id, run_id=run.run_id)
    row = db.execute(query.order_by(log_items.c.id.desc()).limit(1)).mappings().first()
    return None if row is None else LogItem.model_validate(dict(row))


def add_failure(db: sa.Connection, submission_id: str, run: RunRef, failure: Failure) -> None:
    row = {"submission_id": submission_id, "run_key": run.key, "stage": failure.stage}
    db.execute(upsert(db, failures, row | {"cause": _storable(failure.cause)}))
    add_log(db, submission_id, "ERROR", failure.cause, stage=failure.stage, run=run)


def failure_of(db: sa.Connection, submission_id: str, run: RunRef) -> Failure | None:
    row = db.execute(failures.select().filter_by(submission_id=submission_id, run_key=run.key)).mappings().first()
    return None if row is None else Failure(**row)


def forget_failure(db: sa.Connection, submission_id: str, run: RunRef) -> None:
    db.execute(failures.delete().filter_by(submission_id=submission_id, run_key=run.key))


def _storable(text: str) -> str:
    """PostgreSQL refuses NUL, and neither database takes half of a surrogate pair."""
    return text[:MAX_ENTRY].replace("\0", "").encode(errors="replace").decode()


def is_finished(db: sa.Connection, run: Run) -> bool:
    """Whether this run has done its action, which clearing it in Airflow must not repeat."""
    return db.scalar(finished_actions.select().filter_by(run=digest(run.key, str(run.due_at)))) is not None


def mark_finished(db: sa.Connection, run: Run) -> None:
    db.execute(insert(db, finished_actions).values(run=digest(run.key, str(run.due_at))).on_conflict_do_nothing())


def resolved_name(db: sa.Connection, run: Run, name: str) -> str | None:
    return db.scalar(sa.select(resolved_names.c.submission_id).filter_by(run_and_name=_run_and_name(run, name)))


def keep_resolved_name(db: sa.Connection, run: Run, name: str, submission_id: str) -> str:
    """Returns the id that stands, as another task of the run may have been first."""
    row = {"run_and_name": _run_and_name(run, name), "submission_id": submission_id}
    db.execute(insert(db, resolved_names).values(row).on_conflict_do_nothing())
    return resolved_name(db, run, name) or submission_id


def _run_and_name(run: Run, name: str) -> str:
    return digest(run.key, str(run.due_at), ascii(name), length=24)
