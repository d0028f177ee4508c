"""A submission's plan: made at admission for the smallest pool, and made again for the pool that grants it room."""

import math
from itertools import dropwhile

from sqlalchemy import Connection

from tiltyard.admission.projections import divides_each_share, group_size
from tiltyard.errors import InputError, TiltyardError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.step import planned
from tiltyard.quantizer.spec import adapter_key, artifact_key, reward_key
from tiltyard.records import claims
from tiltyard.records.claims import Kind
from tiltyard.runtime.limits import Windows, narrowing, widest
from tiltyard.runtime.placement import Demand, adapter_slots
from tiltyard.runtime.schemes import PoolFit, all_fits
from tiltyard.settings import Settings
from tiltyard.submission.deployment import Deployment
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.plan import Option, Plan
from tiltyard.submission.record import Record
from tiltyard.submission.source import AdapterFacts, ModelFacts, RewardFacts


def claim_plan(
    db: Connection,
    job: Job,
    model: ModelFacts,
    reward: RewardFacts | None,
    fit: PoolFit,
    adapter: AdapterFacts | None = None,
) -> Plan:
    """The submission then holds this plan's artifacts, and no others."""

    def claim(key: str) -> str:
        return claims.claim_artifact(db, job.submission_id, job.run, key)

    keys = zip(fit.schemes, model_keys(model, fit), strict=True)
    options = [Option(scheme=scheme, artifact=claim(key)) for scheme, key in keys]
    plan = Plan(
        model=model,
        **dict(options[0]),
        fallbacks=options[1:],
        reward=reward,
        reward_artifact=claim(f"rewards/{reward_key(reward)}") if reward else None,
        adapter=adapter,
        adapter_artifact=claim(f"adapters/{adapter_key(adapter.source, model.source)}") if adapter else None,
        placement=fit.placement,
    )
    held = claims.find(db, submission_id=job.submission_id, kind=Kind.ARTIFACT)
    claims.release(db, [claim for claim in held if claim.name not in plan.artifacts])
    return plan


def model_keys(model: ModelFacts, fit: PoolFit) -> list[str]:
    """Of the artifact in each of the fit's schemes."""
    groups = {scheme: group_size(scheme, model.projections, fit.placement.gpus) for scheme in fit.schemes}
    return [f"models/{artifact_key(model.source, scheme, group, model.merged)}" for scheme, group in groups.items()]


def open_fits(settings: Settings, record: Record) -> list[PoolFit]:
    """Where the submission could be served under today's settings, the smallest room first."""
    plan = planned(record)
    if settings.runtime != "kubernetes":
        return [_present_fit(plan)]
    request = record.internal.request
    if record.artifact:  # a redeploy, whose artifact is made
        request = request.model_copy(update={"quantization": plan.scheme})
    try:
        fits = all_fits(settings, request, plan.model, plan.reward, plan.adapter, _windows(record))
    except InputError as error:
        raise TiltyardError(f"the pools have changed since it was admitted: {error}") from None
    group, layers = record.quantization_group_size, plan.model.projections
    fits = [fit for fit in fits if group is None or divides_each_share(group, layers, fit.placement.gpus)]
    if not fits:
        raise TiltyardError(f"its artifact's groups of {group} suit no pool as they are now; resubmit it")
    return fits


def _present_fit(plan: Plan) -> PoolFit:
    return PoolFit(plan.placement, [option.scheme for option in plan.options])


def replan(db: Connection, job: Job, record: Record, fit: PoolFit) -> Record:
    if fit == _present_fit(plan := planned(record)):
        return record
    if record.artifact:
        plan = plan.model_copy(update={"placement": fit.placement})
    else:
        plan = claim_plan(db, job, plan.model, plan.reward, fit, plan.adapter)
    record = record.with_internal(plan=plan).replace(resolved_gpu_pool=fit.placement.pool)
    return with_window(job.platform.settings, record)


def settle_on(
    db: Connection, settings: Settings, record: Record, artifact: str, deployment: Deployment | None
) -> Record:
    """The schemes before the chosen one keep their claims, which keep their figures for a resubmission."""
    plan = planned(record)
    chosen, *later = dropwhile(lambda option: option.artifact != artifact, plan.options)
    held = claims.find(db, submission_id=record.submission_id, kind=Kind.ARTIFACT)
    claims.release(db, [claim for claim in held if claim.name in {option.artifact for option in later}])
    record = record.with_internal(plan=plan.model_copy(update=dict(chosen, fallbacks=[])))
    most_tokens = deployment.limits.request_tokens if deployment and deployment.has_started else None
    return with_window(settings, record, most_tokens)


def with_window(settings: Settings, record: Record, most_tokens: int | None = None) -> Record:
    """The widest that its plan's room holds beside the artifact, and that caches no more than `most_tokens`."""
    plan, windows = planned(record), _windows(record)
    allowed = [each for each in windows if each.cached_tokens <= (most_tokens or math.inf)] or windows[-1:]
    demand = Demand(plan.model, plan.scheme, allowed[0], plan.reward, adapter_slots(plan.model, plan.adapter).values)
    params, wanted = widest(settings, demand, allowed, plan.placement), record.internal.request.generation_params
    warnings = [each for each in record.warnings if each != _shrinkage(wanted, record.generation_params)]
    return record.replace(generation_params=params, warnings=warnings).with_warning(_shrinkage(wanted, params))


def _windows(record: Record) -> Windows:
    """Once its artifact is made, a submission keeps its window."""
    if record.artifact:
        return [record.generation_params]
    return narrowing(record.internal.request.generation_params, record.asked.generation_params.model_fields_set)


def _shrinkage(wanted: GenerationParams, params: GenerationParams) -> str | None:
    if params.cached_tokens >= wanted.cached_tokens:
        return None
    return (
        f"its window shrank to max_input_tokens {params.max_input_tokens} and max_output_tokens "
        f"{params.max_output_tokens}, as its server's memory cannot hold the cache for {wanted.max_input_tokens} and "
        f"{wanted.max_output_tokens}. Set them to ask for more room"
    )
