"""What a server is started with, so that it can take adapters, and other variants than its first."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from tiltyard.errors import InputError
from tiltyard.runtime.demand import Demand, adapter_slots
from tiltyard.runtime.placement import place
from tiltyard.runtime.vllm_kernels import Device, local_device, missing_lora
from tiltyard.runtime.windows import narrowing
from tiltyard.settings import Settings
from tiltyard.submission.deployment import AdapterSlots, Limits
from tiltyard.submission.generation import UNSTATED_CONTEXT, GenerationParams
from tiltyard.submission.plan import Placement, Plan

_LEAST_SIZED_FOR = 5120  # tokens, so that however short the context is, a variant with many candidates fits


def device_of(settings: Settings, room: Placement) -> Device:
    return Device.of_pool(settings.gpu_pools[room.pool]) if room.gpus else local_device()


def least_limits(settings: Settings, plan: Plan, params: GenerationParams, *, dedicated: bool) -> Limits:
    """Those that the plan's own placement holds."""
    limits = _limits(settings, params, adapter_slots(plan.model, plan.adapter))
    return limits.model_copy(update={"engine": None, "request_tokens": params.context_tokens}) if dedicated else limits


def wider_limits(settings: Settings, plan: Plan, params: GenerationParams) -> Iterator[tuple[Limits, Placement]]:
    """The widest first, each with the room that it takes. None takes more GPUs than the plan's."""
    room = plan.placement
    defaults = narrowing(
        GenerationParams().within(max(plan.model.context_length or UNSTATED_CONTEXT, _LEAST_SIZED_FOR))
    )
    sizes = [*(each for each in defaults if each.cached_tokens > params.cached_tokens), params]
    for slots, size in product(_slot_choices(settings, plan), sizes):
        demand = Demand(plan.model, plan.scheme, size, plan.reward, slots.values if slots else 0)
        with suppress(InputError):
            if (wider := place(settings, demand, room.pool if room.gpus else None)).gpus == room.gpus:
                yield _limits(settings, size, slots), wider


def _slot_choices(settings: Settings, plan: Plan) -> list[AdapterSlots | None]:
    if settings.engine == "transformers" and not plan.placement.gpus:
        return [None]
    lacks_lora = settings.engine == "vllm" and missing_lora(
        plan.scheme, plan.model, device_of(settings, plan.placement)
    )
    most = 0 if lacks_lora else settings.server_adapters
    return [adapter_slots(plan.model, plan.adapter, count) for count in (most, most // 2, most // 4, most // 8, 0)]


def _limits(settings: Settings, params: GenerationParams, slots: AdapterSlots | None) -> Limits:
    """A variant's request may cache as much as four of those that the server is sized for."""
    requests = min(4, settings.server_batch) if settings.engine == "transformers" else 4
    lengths = params.model_dump(include={"max_input_tokens", "max_output_tokens"})
    sized_for = GenerationParams(best_of=params.candidates, **lengths)
    return Limits(
        engine=settings.engine, sized_for=sized_for, request_tokens=requests * params.cached_tokens, adapters=slots
    )
