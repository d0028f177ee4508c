"""The profile: latency and throughput, measured on a server that takes no other traffic."""

import logging
from functools import partial
from typing import Any

from pydantic import BaseModel

from tiltyard.errors import InputError, TiltyardError
from tiltyard.measurement.client import ServerClient
from tiltyard.measurement.curve import Curve, measure_curve
from tiltyard.measurement.level import Clients
from tiltyard.measurement.prompts import fresh_prompt
from tiltyard.measurement.throughput import regression
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_modest
from tiltyard.pipeline.scores import profile_reuse, scoring
from tiltyard.pipeline.waiting import Urgency, hold_machine
from tiltyard.records.ledger import can_be_profiled, room_beside_servers
from tiltyard.runtime.placement import capacity
from tiltyard.submission.confs import ProfilingConf
from tiltyard.submission.names import profiler_name
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Run, now
from tiltyard.submission.scores.measurements import Hardware, LatencyLevel, Workload
from tiltyard.submission.scores.results import Profile, Throughput
from tiltyard.submission.status import ScoreStatus
from tiltyard.validation import parse

log = logging.getLogger(__name__)

# Behind other requests an answer may be slow without being an error.
_PATIENCE = 10


class MeasuredCurve(BaseModel):
    """The XCom of `sweep`."""

    workload: Workload
    hardware: Hardware
    curve: Curve
    target_seconds: float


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
    skip_because = why_not_now(platform, record)
    # Someone who asks for a profile gets a measurement.
    if record.deployment_id and record.profiled_at is None and record.is_scored_by(job.run):
        if profile_reuse.reuse_finished(job, workload):
            return False
        if not skip_because and profile_reuse.follow_or_lead(job, partial(_usual_workload, job)):
            return False
    scoring.begin(job, "profiling", ScoreStatus.SKIPPED if skip_because else ScoreStatus.RUNNING, skip_because)
    return skip_because is None


def measure(job: Job) -> dict[str, Any]:
    settings, conf = job.platform.settings, parse(ProfilingConf, job.run.conf)
    workload = _workload(job, job.record(), conf)
    batches = sorted(set(conf.batches or settings.profile_batches)) or None

    def report(levels: list[LatencyLevel]) -> None:
        job.require_active()
        if batches:
            log.info(
                "Measured %d of %d levels", len(levels), len(batches), extra={"progress": len(levels) / len(batches)}
            )

    opening = f"Profiling with {workload.input_tokens} tokens in, {workload.best_of} x {workload.output_tokens} out"
    with job.stage("sweep", opening), hold_machine(job, Urgency.PROFILE):
        profiler = job.platform.servers.state(profiler_name(job.submission_id, job.run.key))
        if profiler is None or profiler.failure:
            raise TiltyardError(f"the profiler is not running: {profiler.failure if profiler else 'it was removed'}")
        with ServerClient(profiler.endpoint, _PATIENCE * settings.request_timeout_seconds) as client:
            curve = measure_curve(
                Clients(lambda: client.profile(fresh_prompt(workload.input_tokens), workload)),
                workload,
                batches=batches,
                samples=conf.samples or settings.profile_samples,
                precision=settings.profile_precision,
                target_seconds=settings.profile_target_seconds,
                on_level=report,
            )
            return MeasuredCurve(
                workload=workload,
                hardware=client.hardware(),
                curve=curve,
                target_seconds=settings.profile_target_seconds,
            ).model_dump(mode="json")


def record_profile(job: Job, measured: dict[str, Any]) -> None:
    found = MeasuredCurve.model_validate(measured)
    if slower := _regression(job.record(), found, job.platform.settings.profile_regression_share):
        with job.stage("record"):
            log.warning("%s", slower)
    profile = Profile(
        profiled_at=now(),
        profile_workload=found.workload,
        hardware=found.hardware,
        gpu_counts=found.hardware.gpu_counts,
        latencies=found.curve.levels,
        profile_requests=found.curve.requests,
        profile_regression=slower,
        profile_neighbours=[],
        throughput_target_seconds=found.target_seconds,
        **_throughput_fields("throughput_3p7s", found.curve.throughput()),
        **_throughput_fields("throughput_at_target", found.curve.throughput(found.target_seconds)),
    )
    scoring.store(job, "profiling", profile, workload=lambda each: each.measured_on)
    profile_reuse.hand_on(job, partial(_usual_workload, job))


def _throughput_fields(name: str, found: Throughput) -> dict[str, Any]:
    return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high, f"{name}_reason": found.reason}


def _regression(record: Record, found: MeasuredCurve, share: float) -> str | None:
    if not record.latencies or (record.hardware, record.profile_workload) != (found.hardware, found.workload):
        return None
    if record.latencies == found.curve.levels:  # the task is being repeated, and has already stored this profile
        return record.profile_regression
    return regression(record.latencies, found.curve.levels, share)


def why_not_now(platform: Platform, record: Record) -> str | None:
    if record.internal.plan is None:
        return "a blend has no server of its own; see its members' profiles"
    placement = record.internal.plan.placement
    if not can_be_profiled(placement.amount, pool_size := capacity(platform.settings, placement.pool)):
        return f"pool {placement.pool} is too small for a profiler beside the live server"
    with platform.db.read() as db:
        if room_beside_servers(db, placement.pool, pool_size) < placement.amount:
            return f"live servers leave no room for a profiler in pool {placement.pool}; it starts when there is room"
    return None


def _usual_workload(job: Job, record: Record) -> Workload:
    return _workload(job, record, ProfilingConf(submission_id=record.submission_id))


def _workload(job: Job, record: Record, conf: ProfilingConf) -> Workload:
    def length(name: str, asked: int | None, default: int, most: int) -> int:
        if asked is not None and asked > most:
            raise InputError(f"{name} is {asked}, but this submission's max_{name} is {most}")
        return asked or min(default or most, most)

    settings = job.platform.settings
    return Workload(
        input_tokens=length("input_tokens", conf.input_tokens, settings.profile_input_tokens, record.max_input_tokens),
        output_tokens=length(
            "output_tokens", conf.output_tokens, settings.profile_output_tokens, record.max_output_tokens
        ),
        best_of=record.generation_params.candidates,
    )
