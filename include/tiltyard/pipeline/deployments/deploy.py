"""The deploy step, as its task sees it."""

import logging
from typing import Any

from tiltyard.errors import TiltyardError, TransientError
from tiltyard.pipeline.deployments.revive import revive
from tiltyard.pipeline.deployments.sharing import found, size_for_sharing
from tiltyard.pipeline.deployments.specs import deployment_spec, server_spec
from tiltyard.pipeline.deployments.variants import claim_variant, publish_variants
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.step import Step, planned, pod_start_allowance
from tiltyard.records import deployments, submissions
from tiltyard.runtime.deploy import DeployResult, DeploySpec, await_completion
from tiltyard.server.spec import ServerSpec
from tiltyard.settings import Settings
from tiltyard.submission.names import profiler_name, server_name
from tiltyard.submission.plan import Placement, Plan
from tiltyard.submission.record import Record

log = logging.getLogger(__name__)


class Deploy(Step):
    name, module, opening = "deploy", "tiltyard.runtime.deploy", "Deploying the server"
    component = "deployer"

    @staticmethod
    def time_limit(settings: Settings) -> float:
        # The program keeps the real limit itself, because it can say what the server was doing.
        return settings.deploy_timeout_seconds + pod_start_allowance(settings) + 120

    @property
    def server(self) -> str:
        return server_name(self.job.submission_id, self.job.run.key)

    def _spec(self, record: Record, plan: Plan) -> DeploySpec | None:
        """None for a submission that joins a running server."""
        job, platform = self.job, self.job.platform
        with platform.db.write() as db:
            record = job.require_active(submissions.get(db, job.submission_id))
            deployment = deployments.get(db, record.deployment_id)
            if deployment and not (deployment.has_started or deployment.limits or record.dedicated):
                deployment = size_for_sharing(db, platform.settings, deployment, record)
            if deployment and deployment.limits:
                claim_variant(db, job, deployment.deployment_id)
        if deployment is None:  # its room was granted by 0.1.0
            return deploy_spec(platform, self.server, server_spec(platform, record), plan.placement)
        if deployment.limits:
            publish_variants(platform, deployment.deployment_id)
        if deployment.has_started:
            return None
        spec = deploy_spec(platform, self.server, deployment_spec(platform, deployment, record), deployment.placement)
        return spec.model_copy(update={"variant": job.submission_id if deployment.limits else None})

    def _accept(self, result: dict[str, Any]) -> None:
        if not result:
            await_server(self.job)
            log.info("The running server completed a prompt for it")
            return
        endpoint = DeployResult.model_validate(result).endpoint
        with self.job.platform.db.write() as db:
            record = self.job.require_active(submissions.get(db, self.job.submission_id))
            if deployment := deployments.get(db, record.deployment_id):
                started = {"artifact": planned(record).artifact, "endpoint": endpoint, "has_started": True}
                deployments.save(db, deployment.model_copy(update=started))
            else:
                found(db, self.job, record, endpoint)


class DeployProfiler(Deploy):
    name, opening = "deploy_profiler", "Deploying a profiler beside the live server"

    @property
    def server(self) -> str:
        return profiler_name(self.job.submission_id, self.job.run.key)

    def _spec(self, record: Record, plan: Plan) -> DeploySpec:
        return deploy_spec(self.job.platform, self.server, server_spec(self.job.platform, record), plan.placement)

    def _accept(self, result: dict[str, Any]) -> None:
        """The record never points at a profiler, so that no chat can reach it."""


def await_server(job: Job) -> None:
    """Until the record's deployment answers for it. Its server may have been stopped, replaced or killed."""
    record, platform = job.require_active(), job.platform
    if record.endpoint is None or interruption(job):
        revive(platform, record)
    with platform.db.read() as db:
        deployment = deployments.get(db, job.require_active(submissions.get(db, job.submission_id)).deployment_id)
    assert deployment is not None
    name, seconds = deployment.deployment_id, start_seconds(platform.settings, deployment.placement)
    try:
        await_completion(platform.servers, name, job.submission_id, seconds, deployment.path_of(job.submission_id))
    except TiltyardError as error:
        raise (TransientError(str(error)) if interruption(job) else error) from None


def interruption(job: Job) -> str | None:
    """Why the server does not serve, if that may be no fault of this submission's."""
    with job.platform.db.read() as db:
        if (name := submissions.get(db, job.submission_id).deployment_id) is None:
            return None
        is_shared = len(deployments.members(db, name)) > 1
    if (state := job.platform.servers.state(name)) is None:
        return None
    return state.waiting or (state.failure if is_shared else None)


def start_seconds(settings: Settings, placement: Placement) -> float:
    """How long a server may take to give its first completion."""
    return settings.deploy_timeout_seconds + pod_start_allowance(settings) + placement.server_transfer_seconds


def deploy_spec(platform: Platform, name: str, server: ServerSpec, placement: Placement) -> DeploySpec:
    seconds = start_seconds(platform.settings, placement)
    return DeploySpec(
        name=name, server=server, placement=placement, target=platform.server_target, timeout_seconds=seconds
    )
