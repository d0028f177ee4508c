"""What a server is told: its spec, and the files in the store from which it learns its variants."""

from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.step import planned
from tiltyard.records import claims, submissions
from tiltyard.records.claims import Kind, State
from tiltyard.runtime.limits import least_limits
from tiltyard.runtime.placement import real_gpus
from tiltyard.server.spec import VARIANT_FILE, ServerSpec, Tuning, Variant
from tiltyard.settings import Settings
from tiltyard.submission.deployment import AdapterSlots, Deployment
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.names import variants_folder
from tiltyard.submission.plan import Plan
from tiltyard.submission.record import Record


def new_deployment(
    settings: Settings, name: str, plan: Plan, params: GenerationParams, *, dedicated: bool
) -> Deployment:
    """Sized for this plan alone. It is not stored."""
    return Deployment(
        deployment_id=name,
        artifact=plan.artifact,
        reward_artifact=plan.reward_artifact,
        placement=plan.placement,
        limits=least_limits(settings, plan, params, dedicated=dedicated),
        dedicated=dedicated,
    )


def server_spec(platform: Platform, deployment: Deployment, only: Variant | None = None) -> ServerSpec:
    """A server that is given its `only` variant reads none from the store, and answers for it at the root too."""
    settings, limits = platform.settings, deployment.limits
    spec = ServerSpec(
        name=deployment.deployment_id,
        store=platform.store.url,
        artifact=deployment.artifact,
        reward_artifact=deployment.reward_artifact,
        engine=limits.engine or settings.engine,
        vllm_command=settings.vllm_command,
        vllm_arguments=settings.vllm_arguments,
        gpus=real_gpus(settings, deployment.placement),
        tuning=Tuning(
            kernels=settings.server_kernels,
            kernel_cache=str(platform.kernel_cache) if platform.kernel_cache else None,
            queue=settings.server_queue,
            batch_requests=settings.server_batch,
            prefix_cache_mb=settings.prefix_cache_mb,
        ),
        generation_params=limits.sized_for,
        request_tokens=limits.request_tokens,
        adapter_slots=limits.adapters or AdapterSlots(),
    )
    return spec.model_copy(update=dict(only) if only else {"variants": variants_folder(deployment.deployment_id)})


def variant_of(record: Record) -> Variant:
    return Variant(
        name=record.submission_id,
        adapter=planned(record).adapter_artifact,
        generation_params=record.generation_params,
        system_prompt=record.system_prompt or "",
        formatter=record.formatter,
        chat_template_kwargs=record.chat_template_kwargs,
        learned_reward=planned(record).learned_reward,
        reward_formatter=record.reward_formatter,
        reward_chat_template=record.internal.request.uses_reward_chat_template,
    )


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
