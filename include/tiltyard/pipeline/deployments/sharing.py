"""Which deployment a submission goes on: one that runs its artifact already, or a new one."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from tiltyard.pipeline.deployments.specs import new_deployment
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.rollout.planning import model_keys, plan_for_deployment
from tiltyard.pipeline.step import planned
from tiltyard.records import claims, deployments, history, ledger, submissions
from tiltyard.records.claims import Kind
from tiltyard.runtime.placement import capacity
from tiltyard.runtime.schemes import PoolFit
from tiltyard.settings import Settings
from tiltyard.submission.deployment import MAX_VARIANTS, Deployment
from tiltyard.submission.names import server_name
from tiltyard.submission.record import Record


@dataclass(frozen=True)
class _Host:
    """A deployment of an artifact that the submission could be served from."""

    deployment: Deployment
    records: list[Record]
    fit: PoolFit
    keys: list[str]  # of the artifacts that the submission would try there, in order

    @property
    def position(self) -> int:
        return self.keys.index(_key(self.deployment.artifact))


def try_to_share(db: Connection, job: Job, record: Record, fits: Sequence[PoolFit]) -> tuple[Record, str | None]:
    """Returns the record, on a deployment if one took it; and otherwise why it should wait for one, if it should."""
    settings = job.platform.settings
    hosts = [] if record.dedicated else _hosts(db, record, fits)
    # The submitter's own first, where it costs no quota.
    for host in sorted(hosts, key=lambda host: all(on.developer_uid != record.developer_uid for on in host.records)):
        deployment = host.deployment
        if deployment.has_started and _would_choose(db, settings, host) and _takes(db, settings, record, host):
            record = plan_for_deployment(db, job, record, host.fit, deployment)
            if host.position:
                notes = (on.quantization_notes for on in host.records if on.quantization == "auto")
                record = record.replace(quantization_notes=max(notes, key=len, default=[]))
            entry = f"Joining the deployment {deployment.deployment_id}, beside {len(host.records)} more"
            history.add_log(db, record.submission_id, "INFO", entry, stage="wait", run=job.run)
            claims.release(db, claims.of_run(db, job.run, kind=Kind.SERVER))
            return submissions.save(db, record.with_deployment(deployment)), None
    for first in (host.records[0] for host in hosts if not host.deployment.has_started):
        claims.release(db, claims.of_run(db, job.run, kind=Kind.SERVER))
        return record, f"Waiting for the server of {first.submission_id} to start, in order to share it"
    return record, None


def create_deployment(db: Connection, job: Job, record: Record) -> Record:
    """In the room that the run has been granted."""
    name, settings = server_name(job.submission_id, job.run.key), job.platform.settings
    deployment = new_deployment(settings, name, planned(record), record.generation_params, dedicated=record.dedicated)
    deployments.save(db, deployment)
    return submissions.save(db, record.with_deployment(deployment))


def _hosts(db: Connection, record: Record, fits: Sequence[PoolFit]) -> list[_Host]:
    plan, in_pool, hosts = planned(record), {fit.placement.pool: fit for fit in fits}, []
    for deployment in deployments.find(db, reward_artifact=plan.reward_artifact, dedicated=False):
        if fit := in_pool.get(deployment.placement.pool):
            if fit.placement.gpus != deployment.placement.gpus:
                fit = PoolFit(deployment.placement, fit.schemes)
            keys = [_key(plan.artifact)] if record.artifact else model_keys(plan.model, fit)
            if _key(deployment.artifact) in keys:
                hosts.append(_Host(deployment, deployments.records_on(db, deployment.deployment_id), fit, keys))
    return hosts


def _would_choose(db: Connection, settings: Settings, host: _Host) -> bool:
    """Whether `auto` would end at this artifact by itself. Judged from the records, as the triggerer has no store."""
    built = [on for on in host.records if on.artifact]
    is_faithful = host.position == len(host.keys) - 1 or any(
        on.quantization == "auto" or (on.fidelity and on.fidelity.kl_divergence <= settings.auto_kl_limit)
        for on in built
    )
    # A submission keeps its claims on the schemes that it passed over.
    held = (claim for on in built for claim in claims.find(db, submission_id=on.submission_id, kind=Kind.ARTIFACT))
    return is_faithful and (not host.position or {_key(claim.name) for claim in held} >= {*host.keys[: host.position]})


def _takes(db: Connection, settings: Settings, record: Record, host: _Host) -> bool:
    """If it does, the deployment's room has grown by what the submission needs."""
    deployment, records, adapter = host.deployment, [*host.records, record], planned(record).adapter
    if (limits := deployment.limits).engine != settings.engine or len(records) > MAX_VARIANTS:
        return False
    if record.generation_params.cached_tokens > limits.request_tokens:
        return False
    slots = limits.adapters
    if adapter and slots and (adapter.rank > slots.rank or len(deployments.adapters_of(records)) > slots.count):
        return False
    needed = deployments.room_needed(deployment, records)
    return ledger.grow(db, deployment.deployment_id, needed, capacity(settings, deployment.placement.pool))


def _key(artifact: str) -> str:
    return artifact.rpartition("-")[0]
