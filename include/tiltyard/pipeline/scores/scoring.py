"""What the score DAGs share: a score's status follows the run that makes it."""

from tiltyard.pipeline.cleanup import clean_up_after
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.notices import announce
from tiltyard.pipeline.rights import is_operator, require_owner
from tiltyard.records import submissions
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Assignment, Score
from tiltyard.submission.scores.results import Results
from tiltyard.submission.status import UNFINISHED, ScoreStatus


def begin(job: Job, score: Score, skip_because: str | None = None) -> None:
    # A run that the platform asked for carries the name of whoever triggered its parent.
    if not is_assigned(job, record := job.record(), score):
        require_owner(job.platform.settings, job.run.user, record)
    status = ScoreStatus.SKIPPED if skip_because else ScoreStatus.RUNNING
    job.update(
        lambda record: record.with_score_status(score, status, skip_because).with_internal(
            score_runs=record.internal.score_runs | {score: Assignment.to(job.run)}
        )
    )


def store(job: Job, score: Score, results: Results) -> None:
    """Store a finished measurement. It stays true if the model has been deactivated since."""
    with job.platform.db.write() as db:
        record = submissions.get(db, job.submission_id)
        record = record.with_internal(score_retries=record.internal.score_retries | {score: 0})
        measured = record.with_results(results)
        if not _is_impartial(job, score, record.impartial, measured):
            measured = record.with_submitters_results(score, results)
        submissions.save(db, measured.with_score_status(score, ScoreStatus.SUCCESS))


def _is_impartial(job: Job, score: Score, before: Record, after: Record) -> bool:
    """An operator's run is. Another is if it has the platform's settings, and is the first on its workload."""
    if score == "profiling":
        is_repeat = before.latencies is not None and before.measured_on == after.measured_on
    else:
        is_repeat = before.judged_on == after.judged_on
    has_options = any(value not in (None, "", []) for name, value in job.run.conf.items() if name != "submission_id")
    return is_operator(job.platform.settings, job.run.user) or not (has_options or is_repeat)


def settle(job: Job, score: Score) -> None:
    """Runs last, whatever happened: a score that this run leaves unfinished has failed. Older numbers stay."""
    cause = str(job.failure())
    with job.platform.db.write() as db:
        record = submissions.get(db, job.submission_id)
        if is_assigned(job, record, score):
            if record.score_status(score) in UNFINISHED:
                record = record.replace(waiting=None).with_score_status(score, ScoreStatus.FAILED, cause)
                announce(db, record, f"got no {score} score: {cause}", is_failure=True)
            if score == "family_friendly":
                record = record.ending_model_eval(ScoreStatus.FAILED, cause)
            submissions.save(db, record)
    clean_up_after(job)


def is_assigned(job: Job, record: Record, score: Score) -> bool:
    assigned = record.internal.score_runs.get(score)
    return assigned is not None and assigned.key == job.run.key
