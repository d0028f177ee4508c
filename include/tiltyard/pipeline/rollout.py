"""The last stages of taking a submission live, and what happens when any stage fails."""

import logging
from functools import partial

from tiltyard.errors import TiltyardError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.measurement import stress
from tiltyard.pipeline.chat import reply
from tiltyard.pipeline.cleanup import clean_up_after
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.revive import revive
from tiltyard.pipeline.transitions import abandon_rollout, transition
from tiltyard.pipeline.waiting import Urgency, turn
from tiltyard.records import submissions
from tiltyard.runtime.deploy import await_completion
from tiltyard.submission.runs import SCORES, SYSTEM_USER, Assignment, dag_id, now, score_run_id
from tiltyard.submission.status import ScoreStatus, Status

log = logging.getLogger(__name__)


def stress_check(job: Job) -> None:
    with job.stage("stress_check", "Stress-checking the server"):
        with turn(job, Urgency.STRESS_CHECK):
            _restart_if_stopped(job)
            report = stress.stress_check(
                partial(reply, job.platform, job.wanted()),
                load_conversations().chats,
                slow_seconds=job.platform.settings.stress_slow_seconds,
            )
        job.update(lambda record: record.but(stress_rounds=report.rounds).with_warning(report.warning))
        if report.failure:
            raise TiltyardError(report.failure)


def _restart_if_stopped(job: Job) -> None:
    """`tiltyard down` may have stopped the server while the submission waited for its turn."""
    record, platform = job.wanted(), job.platform
    if record.books.server and record.endpoint is None:
        revive(platform, record)
        await_completion(
            platform.servers, record.books.server, job.submission_id, platform.settings.deploy_timeout_seconds
        )


def go_live(job: Job) -> str:
    """Returns the run id for the DAGs that follow."""
    with job.stage("go_live"), job.platform.db.write() as db:
        record = submissions.get(db, job.submission_id)
        if not (record.is_live and record.books.rollout.key == job.run.key):
            job.wanted(record)
            if record.deployed_at is None:
                run_id = score_run_id(job.submission_id, "first")
                record = record.with_books(
                    score_runs={score: Assignment(dag_id=dag_id(score), run_id=run_id) for score in SCORES}
                )
            # After a redeploy, reconcile starts the scores that the deactivation cut short.
            for score in SCORES:
                if record.score_status(score) is ScoreStatus.SKIPPED:
                    record = record.with_score_status(score, ScoreStatus.PENDING)
            record = record.but(deployed_at=now(), failure_reason=None).with_books(score_retries={})
            record = transition(db, record, Status.DEPLOYED, "its server answers", job.run.user)
    return record.books.score_runs["profiling"].run_id


def settle(job: Job) -> None:
    """Runs last, whatever happened: a record that this run leaves pending has failed."""
    cause = job.why_stopped()
    with job.platform.db.write() as db:
        record = submissions.get(db, job.submission_id)
        if job.is_rolling_out(record):
            abandon_rollout(db, record, cause, SYSTEM_USER)
    clean_up_after(job)
