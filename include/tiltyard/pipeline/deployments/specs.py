"""What a server is told."""

from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.step import planned
from tiltyard.runtime.demand import adapter_slots
from tiltyard.runtime.placement import real_gpus
from tiltyard.server.spec import ServerSpec, Tuning, Variant
from tiltyard.submission.deployment import AdapterSlots, Deployment
from tiltyard.submission.names import variants_folder
from tiltyard.submission.plan import Plan
from tiltyard.submission.record import Record


def deployment_spec(platform: Platform, deployment: Deployment, record: Record) -> ServerSpec:
    """Given any of its records."""
    if (limits := deployment.limits) is None:
        return server_spec(platform, record)
    shared = {
        "artifact": deployment.artifact,
        "generation_params": limits.sized_for,
        "request_tokens": limits.request_tokens,
        "adapter_slots": limits.adapters or AdapterSlots(),
        "variants": variants_folder(deployment.deployment_id),
        "engine": limits.engine,  # its room and limits are for this one, whatever the setting has become
    }
    return spec_for(platform, deployment.deployment_id, planned(record)).model_copy(update=shared)


def server_spec(platform: Platform, record: Record) -> ServerSpec:
    """For this submission alone."""
    plan = planned(record)
    own = dict(variant_of(record), adapter_slots=adapter_slots(plan.model, plan.adapter))
    return spec_for(platform, record.submission_id, plan).model_copy(update=own)


def variant_of(record: Record) -> Variant:
    return Variant(
        name=record.submission_id,
        adapter=planned(record).adapter_artifact,
        generation_params=record.generation_params,
        system_prompt=record.system_prompt or "",
        formatter=record.formatter,
        chat_template_kwargs=record.chat_template_kwargs,
        reward_formatter=record.reward_formatter,
        reward_chat_template=record.internal.request.uses_reward_chat_template,
    )


def spec_for(platform: Platform, name: str, plan: Plan) -> ServerSpec:
    """With the default prompt format and sampling."""
    settings = platform.settings
    return ServerSpec(
        name=name,
        store=platform.store.url,
        artifact=plan.artifact,
        reward_artifact=plan.reward_artifact,
        reward_chat_template=True,
        engine=settings.engine,
        vllm_command=settings.vllm_command,
        vllm_arguments=settings.vllm_arguments,
        gpus=real_gpus(settings, plan.placement),
        tuning=Tuning(
            kernels=settings.server_kernels,
            kernel_cache=str(platform.kernel_cache) if platform.kernel_cache else None,
            queue=settings.server_queue,
            batch_requests=settings.server_batch,
            prefix_cache_mb=settings.prefix_cache_mb,
        ),
    )
