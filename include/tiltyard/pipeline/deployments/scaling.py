"""The action `scale`: more or fewer replicas of a submission's deployment."""

import logging
import time

from sqlalchemy import Connection

from tiltyard.errors import InputError, TiltyardError
from tiltyard.pipeline.deployments.revive import revive
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.rights import require_operator, require_quota
from tiltyard.records import claims, deployments, ledger, submissions
from tiltyard.records.claims import Kind, State
from tiltyard.runtime.placement import capacity
from tiltyard.settings import Settings
from tiltyard.submission.actions import route
from tiltyard.submission.deployment import Deployment
from tiltyard.submission.record import Record
from tiltyard.submission.status import Action

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


def scale(job: Job, replicas: int) -> None:
    """Returns when that many answer."""
    platform = job.platform
    with job.stage("scale", f"Scaling to {replicas} replicas"):
        with platform.db.write() as db:
            record = submissions.get(db, job.submission_id)
            scaled = allowed_scale(db, platform.settings, job.run.user, record, replicas)
            name, pool = scaled.deployment_id, scaled.placement.pool
            needed = deployments.room_needed(scaled, deployments.records_on(db, name))
            if not ledger.grow(db, name, needed, capacity(platform.settings, pool)):
                raise TiltyardError(f"pool {pool} has no room for {replicas} replicas now; free some, or add capacity")
            deployments.save(db, scaled)
        revive(platform, record)
        _await_replicas(job, name, replicas)


def allowed_scale(db: Connection, settings: Settings, user: str, record: Record, replicas: int) -> Deployment:
    """The record's deployment as it would be."""
    route(record, Action.SCALE)
    if (deployment := deployments.get(db, record.deployment_id)) is None:
        raise InputError(f"cannot scale {record.submission_id}: it has no server")
    if any(other.developer_uid != user for other in deployments.records_on(db, deployment.deployment_id)):
        require_operator(settings, user, "scale a deployment that others share")
    if replicas > deployment.replicas:
        require_quota(db, settings, user, more=replicas - deployment.replicas)
        if claims.find(db, kind=Kind.SERVER, state=State.WAITING, pool=deployment.placement.pool):
            require_operator(settings, user, "add replicas while others wait for room")
    return deployment.model_copy(update={"replicas": replicas})


def _await_replicas(job: Job, name: str, replicas: int) -> None:
    seconds = job.platform.settings.deploy_timeout_seconds
    deadline = time.monotonic() + seconds
    while job.record().replicas == replicas:
        state = job.platform.servers.state(name)
        if state is None or state.failure or state.replicas < replicas:
            cause = state.failure if state and state.failure else "its server's log has the cause"
            raise TiltyardError(f"a replica did not start ({cause}); reconcile will try again")
        if state.ready_replicas >= replicas:
            log.info("%d replicas answer", replicas)
            return
        if time.monotonic() > deadline:
            raise TiltyardError(
                f"{state.ready_replicas} of {replicas} replicas answer after {seconds} s; the rest stay"
            )
        time.sleep(_POLL_SECONDS)
    raise TiltyardError(f"{job.submission_id} was scaled again or left its server meanwhile")
