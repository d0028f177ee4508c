"""What a server is started with, so that it can take adapters, and other variants than its first."""

from collections.abc import Iterator
from contextlib import suppress

from tiltyard.errors import InputError
from tiltyard.runtime.demand import Demand
from tiltyard.runtime.placement import place
from tiltyard.runtime.vllm_kernels import LORA_RANKS, Device, local_device, missing_lora
from tiltyard.settings import Settings
from tiltyard.submission.deployment import AdapterSlots, Limits
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.plan import Placement, Plan
from tiltyard.submission.source import AdapterFacts, ModelFacts


def adapter_slots(model: ModelFacts, adapter: AdapterFacts | None, count: int = 0) -> AdapterSlots:
    """So many, and at least one for this adapter."""
    count = max(count, adapter is not None)
    rank = next(rank for rank in LORA_RANKS if adapter is None or rank >= adapter.rank)
    return AdapterSlots(count=count, rank=rank, values=count * rank * (model.adapter_values_per_rank or 0))


def device_of(settings: Settings, room: Placement) -> Device:
    return Device.of_pool(settings.gpu_pools[room.pool]) if room.gpus else local_device()


def least_limits(settings: Settings, plan: Plan, params: GenerationParams) -> Limits:
    """Those that the plan's own placement holds."""
    return _limits(settings, params, adapter_slots(plan.model, plan.adapter))


def wider_limits(settings: Settings, plan: Plan, params: GenerationParams) -> Iterator[tuple[Limits, Placement]]:
    """The widest first, each with the room that it takes. None takes more GPUs than the plan's."""
    room = plan.placement
    params = max(params, GenerationParams(), key=lambda each: each.cached_tokens)
    for slots in _slot_choices(settings, plan):
        demand = Demand(plan.model, plan.scheme, params, plan.reward, slots.values if slots else 0)
        with suppress(InputError):
            if (wider := place(settings, demand, room.pool if room.gpus else None)).gpus == room.gpus:
                yield _limits(settings, params, slots), wider


def _slot_choices(settings: Settings, plan: Plan) -> list[AdapterSlots | None]:
    if settings.engine == "transformers" and not plan.placement.gpus:
        return [None]
    lacks_lora = settings.engine == "vllm" and missing_lora(
        plan.scheme, plan.model, device_of(settings, plan.placement)
    )
    most = 0 if lacks_lora or plan.model.adapter_values_per_rank is None else settings.server_adapters
    return [adapter_slots(plan.model, plan.adapter, count) for count in (most, most // 2, most // 4, most // 8, 0)]


def _limits(settings: Settings, params: GenerationParams, slots: AdapterSlots | None) -> Limits:
    """A variant's request may cache as much as two of those that the server is sized for."""
    requests = min(2, settings.server_batch) if settings.engine == "transformers" else 2
    lengths = params.model_dump(include={"max_input_tokens", "max_output_tokens"})
    sized_for = GenerationParams(best_of=params.candidates, **lengths)
    return Limits(
        engine=settings.engine, sized_for=sized_for, request_tokens=requests * params.cached_tokens, adapters=slots
    )
