"""What a server is told: its spec, and the files in the store from which it learns its variants."""

import logging
from collections.abc import Collection

from sqlalchemy import Connection

from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.step import planned
from tiltyard.records import aliases, claims, submissions
from tiltyard.records.claims import Kind, State
from tiltyard.runtime.limits import least_limits
from tiltyard.runtime.placement import real_gpus
from tiltyard.server.spec import HOLD_FILE, VARIANT_FILE, ServerSpec, Tuning, Variant
from tiltyard.settings import Settings
from tiltyard.submission.deployment import AdapterSlots, Deployment
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.names import variants_folder
from tiltyard.submission.plan import Plan
from tiltyard.submission.record import Record
from tiltyard.submission.status import Status

log = logging.getLogger(__name__)

LONG_QUEUE, SHORT_QUEUE = 256, 32  # requests that may wait; a GPU works them off far sooner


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
    engine = limits.engine or settings.engine
    spec = ServerSpec(
        name=deployment.deployment_id,
        store=platform.store.url,
        artifact=deployment.artifact,
        reward_artifact=deployment.reward_artifact,
        engine=engine,
        vllm_command=settings.vllm_command,
        vllm_arguments=settings.vllm_arguments,
        gpus=real_gpus(settings, deployment.placement),
        tuning=Tuning(
            kernels=settings.server_kernels,
            kernel_cache=str(platform.kernel_cache) if platform.kernel_cache else None,
            queue=LONG_QUEUE if engine == "vllm" or settings.runtime == "kubernetes" else SHORT_QUEUE,
            request_seconds=settings.request_timeout_seconds,
            batch_requests=settings.server_batch,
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
    """Write those that are claimed and missing, as all are after a restore, and mark which of them are held.

    `afresh` writes the others again too.
    """
    store, folder = platform.store, variants_folder(deployment_id)
    sizes, written = {file.key: file.size for file in store.files(folder)}, set()
    with platform.db.read() as db:
        held = _held(db)
    for name, owner in _claimed(platform, folder).items():
        hold, variant_file, is_held = f"{name}/{HOLD_FILE}", f"{name}/{VARIANT_FILE}", owner in held
        if is_held != bool(sizes.get(hold)):
            store.write(hold, b"held" if is_held else b"")  # a store deletes only whole folders
            written.add(name)
        if afresh or variant_file not in sizes:
            with platform.db.read() as db:
                variant = variant_of(submissions.get(db, owner))
            store.write(variant_file, variant.model_dump_json().encode())
            written.add(name)
    # One that left meanwhile has cleaned up already.
    for name in written - _claimed(platform, folder).keys():
        store.delete(name)


def publish_holds(platform: Platform, submission_ids: Collection[str]) -> None:
    """After these have gained or lost a hold. It never fails, as the change is made and reconcile publishes it too."""
    try:
        with platform.db.read() as db:
            records = [submissions.get(db, name) for name in _with_members(db, submission_ids)]
        for deployment_id in {record.deployment_id for record in records if record.deployment_id}:
            publish_variants(platform, deployment_id)
    except Exception as error:
        log.warning("Cannot tell the servers which models are held, so the next reconcile will: %s", error)


def _held(db: Connection) -> set[str]:
    """The submissions that a server must not bar: the protected ones, and those that answer for an alias."""
    return _with_members(db, aliases.holds(db)) | submissions.statuses(db, [Status.PROTECTED]).keys()


def _with_members(db: Connection, submission_ids: Collection[str]) -> set[str]:
    return {*submission_ids, *(member for name in submission_ids for member in submissions.get(db, name).submissions)}


def _claimed(platform: Platform, folder: str) -> dict[str, str]:
    with platform.db.read() as db:
        held = claims.find(db, kind=Kind.VARIANT, state=State.HELD)
    return {claim.name: claim.submission_id for claim in held if claim.name.startswith(f"{folder}/")}
