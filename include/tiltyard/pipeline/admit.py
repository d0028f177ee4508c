"""Admission: give the request its record, pin its repos and decide where it will run."""

import logging
from dataclasses import dataclass

from pydantic import BaseModel

from tiltyard.admission.check import check_model, check_reward
from tiltyard.errors import InputError, TiltyardError
from tiltyard.pipeline.chat import require_blendable
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.quota import require_quota
from tiltyard.pipeline.rights import is_operator
from tiltyard.quantizer.spec import artifact_key
from tiltyard.records import claims, submissions
from tiltyard.runtime.schemes import Fit, fit
from tiltyard.server.spec import BUILT_IN_RANKER, VLLM_MAX_TEMPERATURE
from tiltyard.submission.names import size_label
from tiltyard.submission.plan import Option, Plan
from tiltyard.submission.record import Record
from tiltyard.submission.request import SubmissionRequest, parse_request
from tiltyard.submission.runs import Run
from tiltyard.submission.source import ModelFacts, RewardFacts

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inspection:
    problems: list[str]
    model: ModelFacts | None
    reward: RewardFacts | None
    fit: Fit | None


class Admissibility(BaseModel, frozen=True):
    ok: bool
    problems: list[str]
    revision: str | None = None
    model_architecture: str | None = None
    model_num_parameters: int | None = None
    model_size: str | None = None
    quantization_scheme: str | None = None


def register(platform: Platform, run_id: str, request: SubmissionRequest, user: str) -> Record:
    with platform.db.write() as db:
        if submissions.of_run(db, run_id) is None:
            require_quota(db, platform.settings, user)
        return submissions.register(db, run_id, request, user, internal=is_operator(platform.settings, user))


def admit(platform: Platform, run: Run) -> str:
    record = register(platform, run.run_id, parse_request(run.conf), run.user)
    job = Job(platform, run, record.submission_id)
    with job.stage("admit", f"Checking {record.language_model}"):
        if record.is_blend:
            require_blendable(platform, job.wanted())
        elif job.wanted().books.plan is None:
            _plan(job, record.books.request)
    return job.submission_id


def check_request(platform: Platform, request: SubmissionRequest) -> Admissibility:
    if request.is_blend:
        raise InputError("a blend has no repo to check")
    found = inspect(platform, request, pin=False)
    if (model := found.model) is None:
        return Admissibility(ok=False, problems=found.problems)
    return Admissibility(
        ok=not found.problems,
        problems=found.problems,
        revision=model.source.revision or None,
        quantization_scheme=found.fit.schemes[0] if found.fit else None,
        model_architecture=model.architecture,
        model_num_parameters=model.num_parameters,
        model_size=size_label(model.num_parameters),
    )


def inspect(platform: Platform, request: SubmissionRequest, *, pin: bool = True) -> Inspection:
    """All that stands between a request and a server. It stores nothing. Pinning a folder reads all of it."""
    assert request.model_repo is not None
    settings, token = platform.settings, platform.credentials.hub_token()
    model = check_model(
        request.model_repo,
        request.revision,
        context_tokens=request.generation_params.least_context_tokens,
        engine=settings.engine,
        pin=pin,
        hub_token=token,
        folder_roots=settings.folder_roots,
        s3_client=platform.credentials.s3_client,
    )
    problems, reward, fitted = list(model.problems), None, None
    if reward_repo := request.reward_repo or settings.default_reward_repo:
        # The default is the operator's own choice, and may lie anywhere.
        roots = settings.folder_roots if request.reward_repo else None
        verdict = check_reward(
            reward_repo, pin=pin, hub_token=token, folder_roots=roots, s3_client=platform.credentials.s3_client
        )
        problems, reward = problems + verdict.problems, verdict.facts
    if settings.engine == "vllm" and request.generation_params.temperature > VLLM_MAX_TEMPERATURE:
        problems.append(f"this platform's engine, vLLM, takes a temperature of at most {VLLM_MAX_TEMPERATURE}")
    if model.facts:
        try:
            fitted = fit(settings, request, model.facts, reward)
        except InputError as error:
            problems.append(str(error))
    return Inspection(problems, model.facts, reward, fitted)


def _plan(job: Job, request: SubmissionRequest) -> None:
    if job.platform.on_kubernetes and (missing := job.platform.settings.missing_for_kubernetes()):
        raise TiltyardError(f"the platform is not set up: an operator must set {', '.join(missing)}")
    found = inspect(job.platform, request)
    if found.problems or found.model is None or found.fit is None:
        raise InputError("; ".join(found.problems))
    model, reward, placement = found.model, found.reward, found.fit.placement
    params = request.generation_params.within(model.context_length)
    with job.platform.db.write() as db:
        record = job.wanted(submissions.get(db, job.submission_id))

        def claim(key: str) -> str:
            return claims.claim_artifact(db, job.submission_id, job.run, key)

        first, *fallbacks = (
            Option(scheme=scheme, artifact=claim(f"models/{artifact_key(model.source, scheme)}"))
            for scheme in found.fit.schemes
        )
        plan = Plan(
            model=model,
            scheme=first.scheme,
            artifact=first.artifact,
            fallbacks=fallbacks,
            reward=reward,
            reward_artifact=claim(f"rewards/{artifact_key(reward.source, 'none')}") if reward else None,
            placement=placement,
        )
        record = record.with_books(plan=plan).but(
            revision=model.source.revision,
            model_architecture=model.architecture,
            model_num_parameters=model.num_parameters,
            resolved_gpu_pool=placement.pool if placement.gpus else None,
            resolved_reward_model=f"{reward.source.location}@{reward.source.revision}" if reward else BUILT_IN_RANKER,
        )
        if params != request.generation_params:
            record = record.but(generation_params=params).with_warning(
                f"max_input_tokens is {params.max_input_tokens}, to leave the reply room in the model's context"
            )
        submissions.save(db, record)
    log.info("Admitted %s, %s parameters, at %.12s", model.architecture, record.model_size, model.source.revision)
