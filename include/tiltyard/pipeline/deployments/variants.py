"""The files in the store from which a shared server learns its variants. Each has a claim."""

from sqlalchemy import Connection

from tiltyard.pipeline.deployments.specs import variant_of
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.records import claims, submissions
from tiltyard.records.claims import Kind, State
from tiltyard.server.spec import VARIANT_FILE
from tiltyard.submission.names import variants_folder


def claim_variant(db: Connection, job: Job, deployment_id: str) -> None:
    """Under the run's own name, so that the slow removal of an earlier stay's file cannot hit it."""
    if not claims.of_run(db, job.run, kind=Kind.VARIANT):
        name = f"{variants_folder(deployment_id)}/{job.submission_id}.{job.run.key}"
        claims.add(db, job.submission_id, job.run, kind=Kind.VARIANT, name=name, state=State.HELD)


def publish_variants(platform: Platform, deployment_id: str, *, afresh: bool = False) -> None:
    """Write those that are claimed and missing, as all are after a restore. `afresh` writes the others again too."""
    folder = variants_folder(deployment_id)
    stored = set() if afresh else {file.key for file in platform.store.files(folder)}
    missing = {name: owner for name, owner in _claimed(platform, folder).items() if _file(name) not in stored}
    for name, owner in missing.items():
        with platform.db.read() as db:
            variant = variant_of(submissions.get(db, owner))
        platform.store.write(_file(name), variant.model_dump_json().encode())
    # One that left meanwhile has cleaned up already.
    for name in missing.keys() - _claimed(platform, folder).keys():
        platform.store.delete(name)


def _claimed(platform: Platform, folder: str) -> dict[str, str]:
    with platform.db.read() as db:
        held = claims.find(db, kind=Kind.VARIANT, state=State.HELD)
    return {claim.name: claim.submission_id for claim in held if claim.name.startswith(f"{folder}/")}


def _file(name: str) -> str:
    return f"{name}/{VARIANT_FILE}"
