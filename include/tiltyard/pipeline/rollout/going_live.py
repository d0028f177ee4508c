"""The last stages of taking a submission live, and what happens when any stage fails."""

import logging
from functools import partial
from typing import cast

from tiltyard.errors import TiltyardError, TransientError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.measurement import stress
from tiltyard.pipeline.cleanup import clean_up_after
from tiltyard.pipeline.deployments.chat import reply
from tiltyard.pipeline.deployments.deploy import await_server, interruption
from tiltyard.pipeline.deployments.revive import revive
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.scores import scoring
from tiltyard.pipeline.transitions import fail, transition
from tiltyard.pipeline.waiting import Urgency, hold_machine
from tiltyard.records import deployments, submissions
from tiltyard.submission.chat import ChatAnswer, ReplyLimit
from tiltyard.submission.messages import Conversation
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Assignment, now
from tiltyard.submission.status import Status

log = logging.getLogger(__name__)


def stress_check(job: Job) -> None:
    lacked: set[str] = set()

    def ask(record: Record, conversation: Conversation) -> ChatAnswer:
        answer = reply(job.platform, record, conversation, limit=ReplyLimit(max_tokens=stress.REPLY_TOKENS))
        lacked.update(answer.dropped_options)
        return answer

    with job.stage("stress_check", f"Stress-checking the server, with replies of up to {stress.REPLY_TOKENS} tokens"):
        with hold_machine(job, Urgency.STRESS_CHECK):
            if (record := job.require_active()).deployment_id and (record.endpoint is None or interruption(job)):
                await_server(job)
            neighbours, since = _neighbours(job), now()
            report = stress.stress_check(
                partial(ask, job.require_active()),
                load_conversations().chats,
                slow_seconds=job.platform.settings.stress_slow_seconds,
            )
        if report.failure and (cause := interruption(job, since)):
            raise TransientError(f"the server was interrupted during its stress check: {cause}")
        if neighbours:
            log.info("The server held %d more, which may have had traffic", len(neighbours))
        found = {"stress_rounds": report.rounds, "stress_neighbours": neighbours}
        lacks = f"it is asked without {', '.join(sorted(lacked))}, which its provider refuses" if lacked else None
        job.update(lambda record: record.replace(**found).with_warning(report.warning).with_warning(lacks))
        if report.failure:
            raise TiltyardError(report.failure)


def _neighbours(job: Job) -> list[str]:
    with job.platform.db.read() as db:
        name = submissions.get(db, job.submission_id).deployment_id
        return [other for other in deployments.members(db, name) if other != job.submission_id] if name else []


def go_live(job: Job) -> str:
    """Returns the run id for the DAGs that follow."""
    with job.stage("go_live"), job.platform.db.write() as db:
        record = submissions.get(db, job.submission_id)
        if not (record.is_live and record.internal.rollout.key == job.run.key):
            job.require_active(record)
            record = scoring.expect(record).replace(deployed_at=now(), failure_reason=None)
            record = transition(db, record, Status.DEPLOYED, "its server answers", job.run.actor)
    return cast(Assignment, record.scores["profiling"].run).run_id


def settle(job: Job) -> None:
    """Runs last, whatever happened: a record that this run leaves pending has failed."""
    failure = job.failure()
    shared = None
    with job.platform.db.write() as db:
        record = submissions.get(db, job.submission_id)
        if job.is_rolling_out(record):
            fail(db, record, failure)
            shared = record.deployment_id
    clean_up_after(job)
    if shared:  # it may have taken its neighbours' server down with it
        revive(job.platform, shared)
