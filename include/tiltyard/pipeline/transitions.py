"""A change of status, with everything that must change in the same transaction."""

from sqlalchemy import Connection

from tiltyard.pipeline.notices import announce
from tiltyard.records import claims, deployments, outbox, submissions
from tiltyard.records.claims import Kind
from tiltyard.submission.record import Record
from tiltyard.submission.runs import SYSTEM_USER, Failure
from tiltyard.submission.status import ScoreStatus, Status

_RESTING = {Status.INACTIVE, Status.TORNDOWN, Status.FAILED}


def transition(db: Connection, record: Record, status: Status, reason: str, actor: str) -> Record:
    """Move the record and give up the claims that its new status cannot hold. `cleanup.collect` then removes things."""
    deployment_id, record = record.deployment_id, record.replace(protected_until=None)
    if status in _RESTING:
        keeps_artifact = status is Status.INACTIVE
        held = [claim for claim in claims.find(db, submission_id=record.submission_id) if claim.name != deployment_id]
        claims.release(db, [claim for claim in held if not (keeps_artifact and claim.kind is Kind.ARTIFACT)])
        record = record.with_deployment(None).replace(artifact=record.artifact if keeps_artifact else None)
        cause = f"the submission became {status}"
        record = record.with_scores(record.unfinished_scores(), status=ScoreStatus.SKIPPED, cause=cause)
        record = record.with_scores(record.scores, progress=None)
    if status is Status.FAILED or (status is Status.INACTIVE and record.status is Status.PENDING):
        announce(db, record, f"failed: {reason}", is_failure=True)
    elif status is Status.INACTIVE:
        announce(db, record, f"was deactivated by {actor}: {reason}", is_failure=False)
        outbox.add_event(db, "deactivated", record.submission_id, reason=reason, actor=actor)
    elif status is Status.DEPLOYED and record.status is Status.PENDING:
        outbox.add_event(db, "deployed", record.submission_id, actor=actor)
    record = submissions.move(db, record, status, reason, actor)
    if deployment_id and status in _RESTING:
        deployments.note_departure(db, deployment_id, record.submission_id)
    return record


def fail(db: Connection, record: Record, failure: Failure, actor: str = SYSTEM_USER) -> Record:
    """A model that has been live before becomes inactive, and keeps its artifact."""
    status = Status.FAILED if record.deployed_at is None else Status.INACTIVE
    return transition(db, record.replace(failure_reason=str(failure)), status, str(failure), actor)
