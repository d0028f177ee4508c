"""Removes the things that the claims say nobody wants."""

from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.records import claims, submissions
from tiltyard.records.claims import Claim, Kind, State
from tiltyard.submission.names import profiler_name, server_name, variants_folder


def collect(platform: Platform, submission_id: str) -> None:
    with platform.db.read() as db:
        doomed = claims.find(db, submission_id=submission_id, state=State.DOOMED)
    # Servers go first, as they may still be reading the artifacts.
    for claim in sorted(doomed, key=lambda claim: claim.kind is Kind.ARTIFACT):
        _remove(platform, claim)


def clean_up_after(job: Job) -> None:
    """Remove what a finished run no longer needs, and what its steps made after their claims were taken away."""
    platform, key = job.platform, job.run.key
    with platform.db.write() as db:
        plan = submissions.get(db, job.submission_id).internal.plan
        claims.release(db, claims.of_run(db, job.run, kind=Kind.PROFILER))
        held = {claim.name for claim in claims.find(db, state=State.HELD)}
    try:
        if platform.step_pods:
            platform.step_pods.remove(key)
        platform.scratch.delete(f"steps/{key}")
        collect(platform, job.submission_id)
        if plan is not None:
            for server in {server_name(job.submission_id, key), profiler_name(job.submission_id, key)} - held:
                platform.servers.remove(server)
            for artifact in set(plan.artifacts) - held:
                platform.store.delete(artifact)
            platform.store.delete(f"steps/{key}")
    finally:
        with platform.db.write() as db:
            claims.release(
                db, [claim for claim in claims.of_run(db, job.run) if claim.kind in (Kind.MACHINE, Kind.BUILD)]
            )


def _remove(platform: Platform, claim: Claim) -> None:
    if claim.kind in claims.SERVERS:
        platform.servers.remove(claim.name)
        platform.store.delete(variants_folder(claim.name))
    else:
        platform.store.delete(claim.name)
    with platform.db.write() as db:
        claims.forget(db, claim)
