"""Admission: give the request its record, pin its repos and decide where it will run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection

from tiltyard.admission.check import check_model
from tiltyard.admission.sources.hub import waiting_out_rate_limits
from tiltyard.errors import InputError, TiltyardError
from tiltyard.pipeline.deployments.chat import require_blendable
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import is_operator, source_roots
from tiltyard.pipeline.rollout.planning import claim_plan, with_window
from tiltyard.pipeline.rollout.registration import register_run
from tiltyard.pipeline.rollout.request_rules import (
    escapes_the_judge,
    request_problems,
    request_warnings,
    unmounted_folders,
    unused_template,
)
from tiltyard.pipeline.rollout.reward import find_reward
from tiltyard.records import submissions
from tiltyard.runtime.limits import narrowing
from tiltyard.runtime.schemes import PoolFit, all_fits
from tiltyard.server.spec import BUILT_IN_RANKER
from tiltyard.submission.defaults import Defaults, for_model, with_defaults, with_repo
from tiltyard.submission.kinds import Blend, Checkpoint, Hosted
from tiltyard.submission.names import size_label
from tiltyard.submission.provider import Endpoint
from tiltyard.submission.record import Record
from tiltyard.submission.request import NO_REWARD_FORMAT, SubmissionRequest
from tiltyard.submission.runs import SYSTEM_USER, Run
from tiltyard.submission.source import AdapterFacts, MergedAdapter, ModelFacts, RewardFacts
from tiltyard.submission.votes.judge_names import is_learned

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inspection:
    problems: list[str]
    model: ModelFacts | None
    reward: RewardFacts | None
    fit: PoolFit | None
    request: SubmissionRequest  # with its defaults
    defaults: Defaults  # the repo's among them
    adapter: AdapterFacts | None = None
    warnings: Sequence[str] = ()

    @property
    def any_adapter(self) -> AdapterFacts | MergedAdapter | None:
        return self.adapter or (self.model.merged if self.model else None)


class Admissibility(BaseModel, frozen=True):
    ok: bool
    problems: list[str]
    revision: str | None = None
    model_architecture: str | None = None
    model_num_parameters: int | None = None
    model_size: str | None = None
    quantization_scheme: str | None = None
    base_repo: str | None = None
    base_revision: str | None = None
    warnings: list[str] = []


def admit(platform: Platform, run: Run) -> str:
    with platform.db.read() as db:
        record = submissions.of_run(db, run.run_id)
    record = record or register_run(platform, run)
    job = Job(platform, run, record.submission_id)
    with job.stage("admit", f"Checking {record.language_model}"):
        require_answerers(platform, record := job.require_active())
        if isinstance(record.kind, Checkpoint) and record.internal.plan is None:  # an earlier try may have made it
            _plan(job, record)
    return job.submission_id


def require_answerers(platform: Platform, record: Record) -> None:
    """A blend's members, or a provider. A checkpoint answers for itself."""
    match record.kind:
        case Blend() as blend:
            require_blendable(platform, blend)
        case Hosted() as hosted:
            Endpoint.of(platform.settings.providers, hosted)


def check_request(platform: Platform, request: SubmissionRequest, user: str = SYSTEM_USER) -> Admissibility:
    found = inspect(platform, request, user, pin=False)
    if (model := found.model) is None:
        return Admissibility(ok=False, problems=found.problems, warnings=list(found.warnings))
    return Admissibility(
        ok=not found.problems,
        problems=found.problems,
        **_origins(model, found.any_adapter),
        warnings=list(found.warnings),
        quantization_scheme=found.fit.schemes[0] if found.fit else None,
        model_architecture=model.architecture,
        model_num_parameters=model.num_parameters,
        model_size=size_label(model.num_parameters),
    )


def inspect(
    platform: Platform, asked: SubmissionRequest, user: str, defaults: Defaults | None = None, *, pin: bool = True
) -> Inspection:
    """All that stands between a request and a server. It makes no record. Pinning a folder reads all of it."""
    if not isinstance(checkpoint := asked.kind, Checkpoint):
        raise InputError(f"{'a blend' if asked.is_blend else 'a hosted model'} has no repo to check")
    settings, token, s3_client = platform.settings, platform.credentials.hub_token(), platform.credentials.s3_client
    request = with_defaults(asked, defaults := settings.request_defaults if defaults is None else defaults)
    cache, roots = settings.home / "cache" / "trial-loads", source_roots(settings, user)
    model = check_model(
        checkpoint.repo,
        request.revision,
        context_tokens=asked.generation_params.least_context_tokens,
        engine=settings.engine,
        pin=pin,
        hub_token=token,
        folder_roots=roots,
        s3_client=s3_client,
        base_repo=request.base_repo,
        base_revision=request.base_revision,
        cache_folder=cache,
        adapter_chat_template=request.adapter_chat_template,
    )
    defaults = with_repo(defaults, model.sampling, model.has_chat_template)
    request = for_model(asked, defaults, model.facts.context_length if model.facts else None)
    problems, reward, fitted = [*model.problems, *request_problems(settings, request, model)], None, None
    warnings = [*request_warnings(settings, request), *model.warnings, *unused_template(request, model)]
    if reward_repo := request.reward_repo or settings.default_reward_repo:
        # A default is the operator's own choice, and may lie anywhere.
        verdict = find_reward(platform, reward_repo, roots if asked.reward_repo else None, pin=pin)
        problems, reward = problems + verdict.problems, verdict.facts
        warnings += [f"its reward model: {warning}" for warning in verdict.warnings if request.reward_repo]
        if reward and not is_operator(settings, user):
            problems += escapes_the_judge(settings, request, reward)
        if is_learned(reward_repo) and not asked.uses_reward_chat_template:
            problems.append(NO_REWARD_FORMAT)
    if platform.on_kubernetes:
        own_reward = reward if asked.reward_repo and not is_learned(asked.reward_repo) else None
        parts = model.facts, model.adapter, model.facts and model.facts.merged, own_reward
        problems += unmounted_folders(settings, [part.source for part in parts if part])
    if model.facts:
        try:
            windows = narrowing(request.generation_params, asked.generation_params.model_fields_set)
            fitted = all_fits(settings, request, model.facts, reward, model.adapter, windows)[0]
        except InputError as error:
            problems.append(str(error))
    return Inspection(problems, model.facts, reward, fitted, request, defaults, model.adapter, warnings)


def _origins(model: ModelFacts, adapter: AdapterFacts | MergedAdapter | None) -> dict[str, Any]:
    """A revision is empty in a check that did not pin."""
    base = {"base_repo": model.source.location, "base_revision": model.source.revision or None} if adapter else {}
    return base | {"revision": (adapter or model).source.revision or None}


def require_set_up(platform: Platform) -> None:
    if platform.on_kubernetes and (missing := platform.settings.missing_for_kubernetes()):
        raise TiltyardError(f"the platform is not set up: an operator must set {', '.join(missing)}")


def _plan(job: Job, record: Record) -> None:
    require_set_up(job.platform)
    found = waiting_out_rate_limits(
        lambda: inspect(job.platform, record.asked, record.developer_uid, record.internal.defaults)
    )
    with job.platform.db.write() as db:
        record = store_plan(db, job, found)
    log.info("Admitted %s, %s parameters, at %.12s", record.model_architecture, record.model_size, record.revision)


def store_plan(db: Connection, job: Job, found: Inspection) -> Record:
    if found.problems or found.model is None or found.fit is None:
        raise InputError("; ".join(found.problems))
    model, reward, placement = found.model, found.reward, found.fit.placement
    record = job.require_active(submissions.get(db, job.submission_id))
    plan = claim_plan(db, job, model, reward, found.fit, found.adapter)
    # Until now, its warnings were of a request that knew nothing of its repo.
    record = (
        record.with_request(found.request)
        .with_internal(plan=plan, defaults=dict(found.defaults))
        .replace(
            **_origins(model, plan.any_adapter),
            adapter_rank=plan.any_adapter and plan.any_adapter.rank,
            warnings=list(dict.fromkeys(found.warnings)),
            model_architecture=model.architecture,
            model_num_parameters=model.num_parameters,
            resolved_gpu_pool=placement.pool if placement.gpus else None,
            resolved_reward_model=reward.name if reward else BUILT_IN_RANKER,
        )
    )
    return submissions.save(db, with_window(job.platform.settings, record))
