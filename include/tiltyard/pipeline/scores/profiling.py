"""The profile: latency and throughput, measured on a server that takes no other traffic, once for equal work."""

import logging
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection

from tiltyard.errors import InputError, RequestFailed, TiltyardError
from tiltyard.measurement.client import ServerClient
from tiltyard.measurement.curve import Curve, measure_curve
from tiltyard.measurement.level import Clients
from tiltyard.measurement.prompts import fresh_prompt
from tiltyard.measurement.throughput import regression
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_modest
from tiltyard.pipeline.scores import scoring
from tiltyard.pipeline.scores.provider_load import ProviderLoad
from tiltyard.pipeline.step import planned
from tiltyard.pipeline.waiting import Urgency, hold_machine
from tiltyard.records import claims, deployments, history, submissions
from tiltyard.records.claims import Kind
from tiltyard.records.ledger import can_be_profiled, room_beside_servers
from tiltyard.runtime.placement import capacity
from tiltyard.submission.confs import ProfilingConf
from tiltyard.submission.names import profiler_name
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Run, now
from tiltyard.submission.scores.measurements import Hardware, LatencyLevel, Workload
from tiltyard.submission.scores.results import PROFILE_LIFETIME, Profile, Throughput
from tiltyard.submission.status import ScoreStatus
from tiltyard.validation import parse

log = logging.getLogger(__name__)

# Behind other requests an answer may be slow without being an error.
_PATIENCE = 10
_PRECISION = 0.01  # the relative standard error at which a level stops
_REGRESSION_SHARE = 0.1  # the least slowdown that is flagged
_PROVIDER_BATCHES = [1, 4, 16]  # a search for its limit could send thousands of requests


def begin(platform: Platform, run: Run) -> bool:
    """Check the conf. Returns whether there is anything to profile."""
    conf = parse(ProfilingConf, run.conf)
    settings = platform.settings
    require_modest(settings, run.user, "samples", conf.samples, settings.profile_samples)
    # Beside its samples, a level sends about twice its batch size to warm up and drain.
    usual_batches = sum(settings.profile_batches) or settings.profile_samples
    require_modest(settings, run.user, "in the sum of batches", sum(conf.batches or []), usual_batches)
    job = Job.of(platform, run)
    record = job.record()
    workload = _workload(job, record, conf)
    # The platform assigns its own runs before they begin.
    is_asked_for = not record.is_scored_by(job.run) or record.profiling_status is ScoreStatus.RUNNING
    skip_because = None if record.provider and is_asked_for else why_not_now(platform, record)
    # Someone who asks for a profile gets a measurement.
    if record.deployment_id and record.profiled_at is None and record.is_scored_by(job.run):
        if _reuse_finished(job, workload):
            return False
        if not skip_because and _follow_or_lead(job):
            return False
    scoring.begin(job, "profiling", ScoreStatus.SKIPPED if skip_because else ScoreStatus.RUNNING, skip_because)
    return skip_because is None


def measure(job: Job) -> dict[str, Any]:
    settings, conf = job.platform.settings, parse(ProfilingConf, job.run.conf)
    workload = _workload(job, record := job.record(), conf)
    batches = sorted(set(conf.batches or settings.profile_batches)) or (_PROVIDER_BATCHES if record.provider else None)

    def report(levels: list[LatencyLevel]) -> None:
        job.require_active()
        if batches:
            log.info(
                "Measured %d of %d levels", len(levels), len(batches), extra={"progress": len(levels) / len(batches)}
            )

    def curve_of(request: Callable[[], object]) -> Curve:
        return measure_curve(
            Clients(request),
            workload,
            batches=batches,
            samples=conf.samples or settings.profile_samples,
            precision=_PRECISION,
            target_seconds=settings.profile_target_seconds,
            on_level=report,
        )

    opening = f"Profiling with {workload.input_tokens} tokens in, {workload.best_of} x {workload.output_tokens} out"
    with job.stage("sweep", opening), hold_machine(job, Urgency.PROFILE):
        if record.provider:
            load = ProviderLoad(job.platform, record, workload)
            curve, workload, hardware = curve_of(load.send), load.workload, load.hardware
            levels = [
                level.model_copy(update={"tokens_per_second": level.throughput * workload.output_tokens})
                for level in curve.levels
            ]
            curve = curve.model_copy(update={"levels": levels})
        else:
            try:
                with _profiler(job) as client:
                    curve = curve_of(lambda: client.profile(fresh_prompt(workload.input_tokens), workload))
                    hardware = client.hardware()
            except TiltyardError:
                job.require_active()  # a deactivation removes the profiler, and is then the real cause
                raise
    return profile_of(curve, workload, hardware, settings.profile_target_seconds).model_dump(mode="json")


def _profiler(job: Job) -> ServerClient:
    profiler = job.platform.servers.state(profiler_name(job.submission_id, job.run.key))
    if profiler is None or profiler.failure:
        raise TiltyardError(f"the profiler is not running: {profiler.failure if profiler else 'it was removed'}")
    return ServerClient(profiler.endpoint, _PATIENCE * job.platform.settings.request_timeout_seconds)


def profile_of(curve: Curve, workload: Workload, hardware: Hardware, target_seconds: float) -> Profile:
    return Profile(
        profiled_at=now(),
        profile_workload=workload,
        hardware=hardware,
        gpu_counts=hardware.gpu_counts,
        latencies=curve.levels,
        profile_requests=curve.requests,
        profile_neighbours=[],
        throughput_target_seconds=target_seconds,
        **_throughput_fields("throughput_3p7s", curve.throughput()),
        **_throughput_fields("throughput_at_target", curve.throughput(target_seconds)),
    )


def record_profile(job: Job, fields: dict[str, Any]) -> None:
    if slower := _regression(job.record(), Profile(**fields)):
        with job.stage("record"):
            log.warning("%s", slower)
    profile = Profile(**fields | {"profile_regression": slower})
    scoring.store(job, "profiling", profile, workload=lambda each: each.measured_on)
    _hand_on(job)


def _throughput_fields(name: str, found: Throughput) -> dict[str, Any]:
    return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high, f"{name}_reason": found.reason}


def _regression(record: Record, found: Profile) -> str | None:
    if not record.latencies or (record.hardware, record.profile_workload) != (found.hardware, found.profile_workload):
        return None
    if record.latencies == found.latencies:  # the task is being repeated, and has already stored this profile
        return record.profile_regression
    return regression(record.latencies, found.latencies or [], _REGRESSION_SHARE)


def why_not_now(platform: Platform, record: Record) -> str | None:
    if record.provider:
        return "a provider's model is profiled only on request, as that costs money; trigger tiltyard_profiling"
    if record.is_blend:
        return "a blend has no server of its own; see its members' profiles"
    placement = planned(record).placement
    if not can_be_profiled(placement.amount, pool_size := capacity(platform.settings, placement.pool)):
        return f"pool {placement.pool} is too small for a profiler beside the live server"
    with platform.db.read() as db:
        if room_beside_servers(db, placement.pool, pool_size) < placement.amount:
            return f"live servers leave no room for a profiler in pool {placement.pool}; it starts when there is room"
    return None


def _workload(job: Job, record: Record, conf: ProfilingConf | None = None) -> Workload:
    def length(name: str, asked: int | None, default: int, most: int) -> int:
        if asked is not None and asked > most:
            raise InputError(f"{name} is {asked}, but this submission's max_{name} is {most}")
        return asked or min(default or most, most)

    settings, conf = job.platform.settings, conf or ProfilingConf(submission_id=record.submission_id)
    return Workload(
        input_tokens=length("input_tokens", conf.input_tokens, settings.profile_input_tokens, record.max_input_tokens),
        output_tokens=length(
            "output_tokens", conf.output_tokens, settings.profile_output_tokens, record.max_output_tokens
        ),
        best_of=record.generation_params.candidates,
    )


def _reuse_finished(job: Job, workload: Workload) -> bool:
    """Take the newest profile that is not stale, of those that did the same work on the same engine and hardware."""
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
        and now() - other.profiled_at < PROFILE_LIFETIME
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


def _follow_or_lead(job: Job) -> bool:
    """Returns whether a neighbour is measuring the same profile. The record then waits on that neighbour's run."""
    with job.platform.db.write() as db:
        record = job.require_active(submissions.get(db, job.submission_id))
        for twin in _twins(db, job, record):
            if twin.profiling_status is ScoreStatus.RUNNING:
                cause, run = f"it will share the profile of {twin.submission_id}", twin.scores["profiling"].run
                submissions.save(db, record.with_score("profiling", status=ScoreStatus.PENDING, cause=cause, run=run))
                return True
        submissions.save(db, record.with_score("profiling", status=ScoreStatus.RUNNING, cause=None))
        return False


def _hand_on(job: Job) -> None:
    """To the neighbours that wait for it, and to those that have an older one that was not measured on them."""
    with job.platform.db.write() as db:
        owner = submissions.get(db, job.submission_id).impartial
        for twin in _twins(db, job, owner):
            is_waiting = twin.profiling_status is ScoreStatus.PENDING and twin.is_scored_by(job.run)
            if (is_waiting or twin.profile_reused_from) and _workload(job, twin) == owner.profile_workload:
                _give(db, owner, twin)


def _twins(db: Connection, job: Job, record: Record) -> list[Record]:
    neighbours = deployments.records_on(db, record.deployment_id) if record.deployment_id else []
    return [
        other
        for other in neighbours
        if other.submission_id != record.submission_id
        and (_work(other), _workload(job, other)) == (_work(record), _workload(job, record))
    ]


def _work(record: Record) -> Hashable:
    """An adapter's values do not change how long it takes, and its size does."""
    plan = planned(record)
    adapter = plan.adapter and (plan.adapter.rank, plan.adapter.num_parameters)
    return plan.artifact, plan.reward_artifact, plan.placement.pool, plan.placement.gpus, adapter


def _give(db: Connection, owner: Record, record: Record) -> None:
    origin = owner.profile_reused_from or owner.submission_id
    profile = Profile(**dict(owner) | {"profile_reused_from": origin, "profile_regression": None})
    scoring.save(db, record, record.with_result("profiling", profile))
    entry = f"Reusing the profile of {origin}, which has the same engine, hardware and workload"
    history.add_log(db, record.submission_id, "INFO", entry, stage="record")
