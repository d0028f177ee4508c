"""The profile: latency and throughput, measured on a server that takes no other traffic."""

import logging
from typing import Any

from pydantic import BaseModel

from tiltyard.errors import InputError, TiltyardError
from tiltyard.measurement import sweep as load
from tiltyard.measurement.client import ServerClient
from tiltyard.measurement.clients import ThreadedClients
from tiltyard.measurement.prompts import fresh_prompt
from tiltyard.measurement.regression import regression
from tiltyard.pipeline import scoring
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_modest
from tiltyard.pipeline.waiting import Urgency, turn
from tiltyard.records.ledger import can_be_profiled
from tiltyard.runtime.placement import capacity
from tiltyard.submission.confs import ProfilingConf
from tiltyard.submission.measurements import Hardware, LatencyLevel, Workload
from tiltyard.submission.names import profiler_name
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Run, now
from tiltyard.validation import parse

log = logging.getLogger(__name__)

# Behind other requests an answer may be slow without being an error.
_PATIENCE = 10


class Profile(BaseModel):
    workload: Workload
    hardware: Hardware
    curve: load.Curve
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
    _workload(job, record, conf)
    skip_because = _why_not(platform, record)
    scoring.begin(job, "profiling", skip_because)
    return skip_because is None


def sweep(job: Job) -> dict[str, Any]:
    settings, conf = job.platform.settings, parse(ProfilingConf, job.run.conf)
    workload = _workload(job, job.record(), conf)
    batches = sorted(set(conf.batches or settings.profile_batches)) or None

    def report(levels: list[LatencyLevel]) -> None:
        job.wanted()
        if batches:
            log.info(
                "Measured %d of %d levels", len(levels), len(batches), extra={"progress": len(levels) / len(batches)}
            )

    opening = f"Profiling with {workload.input_tokens} tokens in, {workload.best_of} x {workload.output_tokens} out"
    with job.stage("sweep", opening), turn(job, Urgency.PROFILE):
        profiler = job.platform.servers.state(profiler_name(job.submission_id, job.run.key))
        if profiler is None or profiler.failure:
            raise TiltyardError(f"the profiler is not running: {profiler.failure if profiler else 'it was removed'}")
        with ServerClient(profiler.endpoint, _PATIENCE * settings.request_timeout_seconds) as client:
            curve = load.sweep(
                ThreadedClients(lambda: client.profile(fresh_prompt(workload.input_tokens), workload)),
                workload,
                batches=batches,
                samples=conf.samples or settings.profile_samples,
                precision=settings.profile_precision,
                target_seconds=settings.profile_target_seconds,
                on_level=report,
            )
            return Profile(
                workload=workload,
                hardware=client.hardware(),
                curve=curve,
                target_seconds=settings.profile_target_seconds,
            ).model_dump(mode="json")


def record_profile(job: Job, measured: dict[str, Any]) -> None:
    profile = Profile.model_validate(measured)
    usual, chosen = profile.curve.throughput(), profile.curve.throughput(profile.target_seconds)
    slower = _regression(job.record(), profile, job.platform.settings.profile_regression_share)
    if slower:
        with job.stage("record"):
            log.warning("%s", slower)
    scoring.succeed(
        job,
        "profiling",
        profiled_at=now(),
        profile_workload=profile.workload,
        hardware=profile.hardware,
        gpu_counts=profile.hardware.gpu_counts,
        latencies=profile.curve.levels,
        throughput_3p7s=usual.value,
        throughput_3p7s_low=usual.low,
        throughput_3p7s_high=usual.high,
        throughput_3p7s_reason=usual.reason,
        throughput_target_seconds=profile.target_seconds,
        throughput_at_target=chosen.value,
        throughput_at_target_low=chosen.low,
        throughput_at_target_high=chosen.high,
        throughput_at_target_reason=chosen.reason,
        profile_requests=profile.curve.requests,
        profile_regression=slower,
    )


def _regression(record: Record, profile: Profile, share: float) -> str | None:
    if not record.latencies or (record.hardware, record.profile_workload) != (profile.hardware, profile.workload):
        return None
    if record.latencies == profile.curve.levels:  # the task is being repeated, and has already stored this profile
        return record.profile_regression
    return regression(record.latencies, profile.curve.levels, share)


def _why_not(platform: Platform, record: Record) -> str | None:
    if record.books.plan is None:
        return "a blend has no server of its own; see its members' profiles"
    placement = record.books.plan.placement
    if not can_be_profiled(placement.amount, capacity(platform.settings, placement.pool)):
        return f"pool {placement.pool} is too small for a profiler beside the live server"
    return None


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
