"""A profile is measured once for the submissions that do the same work on the same engine and hardware."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import Connection

from tiltyard.errors import RequestFailed
from tiltyard.measurement.client import ServerClient
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.step import planned
from tiltyard.records import claims, deployments, history, submissions
from tiltyard.records.claims import Kind
from tiltyard.submission.record import Record
from tiltyard.submission.runs import now
from tiltyard.submission.scores.measurements import Workload
from tiltyard.submission.scores.results import Profile
from tiltyard.submission.status import ScoreStatus

WorkloadOf = Callable[[Record], Workload]


def reuse_finished(job: Job, workload: Workload) -> bool:
    """Take the newest profile that is not stale, if there is one."""
    settings, record = job.platform.settings, job.record()
    with job.platform.db.read() as db:
        holders = claims.find(db, kind=Kind.ARTIFACT, name=planned(record).artifact)
        others = [submissions.get(db, claim.submission_id).impartial for claim in holders]
    fresh = [
        other
        for other in others
        if other.profiled_at
        and (_work(other), other.profile_workload) == (_work(record), workload)
        and other.throughput_target_seconds == settings.profile_target_seconds
        and now() - other.profiled_at < timedelta(days=settings.reprofile_days)
    ]
    if not (fresh and record.endpoint):
        return False
    with suppress(RequestFailed), ServerClient(record.endpoint, settings.request_timeout_seconds) as client:
        hardware = client.hardware()
        if same := [other for other in fresh if other.hardware == hardware]:
            newest = max(same, key=lambda other: other.profiled_at or other.timestamp)
            with job.platform.db.write() as db:
                _give(db, newest, submissions.get(db, job.submission_id))
            return True
    return False


def follow_or_lead(job: Job, workload_of: WorkloadOf) -> bool:
    """Returns whether a neighbour is measuring the same profile. The record then waits on that neighbour's run."""
    with job.platform.db.write() as db:
        record = job.require_active(submissions.get(db, job.submission_id))
        for twin in _twins(db, record, workload_of):
            if twin.profiling_status is ScoreStatus.RUNNING:
                cause, run = f"it will share the profile of {twin.submission_id}", twin.scores["profiling"].run
                submissions.save(db, record.with_score("profiling", status=ScoreStatus.PENDING, cause=cause, run=run))
                return True
        submissions.save(db, record.with_score("profiling", status=ScoreStatus.RUNNING, cause=None))
        return False


def hand_on(job: Job, workload_of: WorkloadOf) -> None:
    """To the neighbours that wait for it, and to those that have an older one that was not measured on them."""
    with job.platform.db.write() as db:
        owner = submissions.get(db, job.submission_id).impartial
        for twin in _twins(db, owner, workload_of):
            is_waiting = twin.profiling_status is ScoreStatus.PENDING and twin.is_scored_by(job.run)
            if (is_waiting or twin.profile_reused_from) and workload_of(twin) == owner.profile_workload:
                _give(db, owner, twin)


def one_of_each_profile(records: Iterable[Record]) -> Iterable[Record]:
    """Of the neighbours that share a profile, the one that it was measured on, or else any."""
    chosen: dict[Hashable, Record] = {}
    for record in sorted(records, key=lambda record: record.profile_reused_from is not None):
        chosen.setdefault((record.deployment_id, record.profile_reused_from or record.submission_id), record)
    return chosen.values()


def _twins(db: Connection, record: Record, workload_of: WorkloadOf) -> list[Record]:
    neighbours = deployments.records_on(db, record.deployment_id) if record.deployment_id else []
    return [
        other
        for other in neighbours
        if other.submission_id != record.submission_id
        and (_work(other), workload_of(other)) == (_work(record), workload_of(record))
    ]


def _work(record: Record) -> Hashable:
    """An adapter's values do not change how long it takes, and its size does."""
    plan = planned(record)
    adapter = plan.adapter and (plan.adapter.rank, plan.adapter.num_parameters)
    return plan.artifact, plan.reward_artifact, plan.placement.pool, plan.placement.gpus, adapter


def _give(db: Connection, owner: Record, record: Record) -> None:
    origin = owner.profile_reused_from or owner.submission_id
    profile = Profile(**dict(owner) | {"profile_reused_from": origin, "profile_regression": None})
    submissions.save(db, record.with_result("profiling", profile))
    entry = f"Reusing the profile of {origin}, which has the same engine, hardware and workload"
    history.add_log(db, record.submission_id, "INFO", entry, stage="record")
