"""One way to start, begin, store, settle and retry every kind of score. Its status follows the run that makes it.

Each kind in `SCORES` has a DAG of its name. The score under provocation is made with the family-friendly one, and any
other by a later task of one of those DAGs.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel
from sqlalchemy import Connection

from tiltyard.pipeline.cleanup import clean_up_after
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.notices import announce
from tiltyard.pipeline.rights import is_operator, require_owner
from tiltyard.records import history, outbox, submissions
from tiltyard.submission.record import Record
from tiltyard.submission.runs import SCORES, Assignment, dag_id, score_run_id
from tiltyard.submission.scores.results import JUDGED
from tiltyard.submission.status import UNFINISHED, ScoreStatus

MAX_RETRIES = 3

Kind = TypeVar("Kind", bound=str)
Result = TypeVar("Result", bound=BaseModel)
Trigger = dict[str, Any]  # the arguments of TriggerDagRunOperator


def expect(record: Record) -> Record:
    """For one that goes live. After a redeploy, reconcile starts the scores that the deactivation cut short."""
    run_id = score_run_id(record.submission_id, "first")
    for kind in SCORES:
        if record.deployed_at is None:
            record = record.with_scores(_made_with(kind), run=Assignment(dag_id=dag_id(kind), run_id=run_id))
        if record.score_status(kind) is ScoreStatus.SKIPPED:
            record = record.with_scores(_made_with(kind), status=ScoreStatus.PENDING, cause=None)
        record = record.with_score(kind, retries=0)
    return record


def start(db: Connection, record: Record, kind: str, occasion: str) -> Trigger:
    """Assign the score to a new run, which the caller triggers."""
    run = Assignment(dag_id=dag_id(kind), run_id=score_run_id(record.submission_id, occasion))
    submissions.save(db, record.with_scores(_made_with(kind), status=ScoreStatus.PENDING, run=run))
    return {"trigger_dag_id": run.dag_id, "trigger_run_id": run.run_id, "conf": {"submission_id": record.submission_id}}


def begin(job: Job, kind: str, status: ScoreStatus = ScoreStatus.RUNNING, cause: str | None = None) -> None:
    # A run that the platform asked for carries the name of whoever triggered its parent.
    if not (record := job.record()).is_scored_by(job.run):
        require_owner(job.platform.settings, job.run.user, record)
    run = Assignment.to(job.run)
    with job.platform.db.write() as db:
        record = job.require_active(submissions.get(db, job.submission_id))
        save(db, record, record.with_scores(_made_with(kind), status=status, cause=cause, run=run))


def save(db: Connection, before: Record, after: Record) -> None:
    """For a change that may end a score. The model is scored once each has been measured or skipped."""
    submissions.save(db, after)
    if after.is_live and _is_scored(after) and not _is_scored(before):
        outbox.add_event(db, "scored", after.submission_id, family_friendly_score=after.family_friendly_score)


def _is_scored(record: Record) -> bool:
    return not any(record.score_status(kind) in (*UNFINISHED, ScoreStatus.FAILED) for kind in SCORES)


def measure(job: Job, kind: str, method: Callable[[Job], BaseModel]) -> None:
    """All that a score of one task needs."""
    begin(job, kind)
    with job.stage(kind):
        store(job, kind, method(job))


def store(job: Job, kind: str, result: Result, workload: Callable[[Result], object] = lambda result: None) -> None:
    store_together(job, {kind: result}, lambda _, each: workload(each))


def store_together(job: Job, results: Mapping[Kind, Result], workload: Callable[[Kind, Result], object]) -> None:
    """Store finished measurements, all or none. They stay true if the model has been deactivated since.

    A submitter could pick a run's size, or repeat it until lucky. So their run decides nothing, unless it has the
    platform's settings and is the first on its `workload`.
    """
    has_options = any(value not in (None, "", []) for name, value in job.run.conf.items() if name != "submission_id")
    with job.platform.db.write() as db:
        record = before = submissions.get(db, job.submission_id)
        for kind, result in results.items():
            earlier = record.scores[kind].result
            is_repeat = earlier is not None and workload(kind, result.model_validate(earlier)) == workload(kind, result)
            is_impartial = is_operator(job.platform.settings, job.run.user) or not (has_options or is_repeat)
            record = record.with_result(kind, result, is_impartial=is_impartial)
        save(db, before, record)


def settle(job: Job, kind: str) -> None:
    """Runs last, whatever happened: a score that this run leaves unfinished has failed. Older numbers stay."""
    cause = str(job.failure())
    with job.platform.db.write() as db:
        record = submissions.get(db, job.submission_id)
        runs = {each: record.scores[each].run for each in record.unfinished_scores()}
        if unfinished := [each for each, run in runs.items() if run and run.key == job.run.key]:
            if kind in unfinished:
                record = record.with_wait(None)
                announce(db, record, f"got no {kind} score: {cause}", is_failure=True)
            submissions.save(db, record.with_scores(unfinished, status=ScoreStatus.FAILED, cause=cause))
    clean_up_after(job)


def retry(db: Connection, seen: Record, kind: str) -> Trigger | None:
    """Start a score again, unless it has moved on since it was `seen` or has had all its tries."""
    record = submissions.get(db, seen.submission_id)
    score, before = record.scores[kind], seen.scores[kind]
    # Not by its progress, which a task that was marked failed goes on saving until Airflow stops it.
    if not record.is_live or (score.status, score.run) != (before.status, before.run):
        return None
    if (number := score.retries + 1) > MAX_RETRIES:
        cause = f"no score arrived, though it was started again {MAX_RETRIES} times"
        unfinished = record.unfinished_scores(dag_id(kind))
        submissions.save(db, record.with_scores(unfinished, status=ScoreStatus.FAILED, cause=cause))
        return None
    history.add_log(db, record.submission_id, "WARNING", f"Starting {kind} again ({number} of {MAX_RETRIES})")
    return start(db, record.with_score(kind, retries=number), kind, f"retry{number}")


def _made_with(kind: str) -> tuple[str, ...]:
    return JUDGED if kind in JUDGED else (kind,)
