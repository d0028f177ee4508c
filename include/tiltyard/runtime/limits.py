"""How much a server's room holds: the window of a request, other variants than its first, and adapters.

A window is a request's `max_input_tokens` and `max_output_tokens`. A default one shrinks where memory is short.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

from tiltyard.errors import InputError
from tiltyard.runtime.placement import Demand, adapter_slots, fits, place
from tiltyard.runtime.vllm_kernels import Device, local_device, missing_lora
from tiltyard.settings import Settings
from tiltyard.submission.deployment import AdapterSlots, Limits
from tiltyard.submission.generation import (
    DEFAULT_INPUT_TOKENS,
    SHORTEST_DEFAULT_REPLY,
    UNSTATED_CONTEXT,
    GenerationParams,
)
from tiltyard.submission.plan import Placement, Plan

_LEAST_SIZED_FOR = 5120  # tokens, so that however short the context is, a variant with many candidates fits
Windows = Sequence[GenerationParams]  # the widest first

_SHORTEST_DEFAULT_PROMPT, _PROMPT_STEP = 1024, 512
_MODEST_TOKENS = 1536  # of cache. A window gets narrower than this only for a model that fits nowhere otherwise


def narrowing(params: GenerationParams, chosen: Collection[str] = ()) -> Windows:
    """Ever narrower in the lengths that are not chosen. The prompt gives way first, while it has most of the cache."""
    windows = [params]
    while True:
        prompt, reply = params.max_input_tokens, params.max_output_tokens
        may_cut_prompt = "max_input_tokens" not in chosen and prompt > _SHORTEST_DEFAULT_PROMPT
        may_cut_reply = "max_output_tokens" not in chosen and reply > SHORTEST_DEFAULT_REPLY
        if may_cut_prompt and (prompt > 2 * params.candidates * reply or not may_cut_reply):
            shorter = prompt // 2 if prompt > 2 * DEFAULT_INPUT_TOKENS else prompt - _PROMPT_STEP
            params = params.model_copy(update={"max_input_tokens": max(shorter, _SHORTEST_DEFAULT_PROMPT)})
        elif may_cut_reply:
            params = params.model_copy(update={"max_output_tokens": max(reply // 2, SHORTEST_DEFAULT_REPLY)})
        else:
            return windows
        windows.append(params)


def floors(windows: Windows) -> Windows:
    """Those by which a room is chosen, so that a default window never costs more GPUs or fewer bits."""
    modest = next((each for each in windows if each.cached_tokens <= _MODEST_TOKENS), windows[-1])
    return [modest] if modest == windows[-1] else [modest, windows[-1]]


def widest(settings: Settings, demand: Demand, windows: Windows, room: Placement) -> GenerationParams:
    """One that has to shrink on a GPU also leaves room for a few adapters to join the server."""
    fitting = [each for each in windows if fits(settings, replace(demand, params=each), room)] or [windows[-1]]
    if fitting[0] == windows[0] or not room.gpus:
        return fitting[0]
    slots = adapter_slots(demand.model, None, settings.server_adapters // 8)
    with_adapters = replace(demand, adapter_values=max(demand.adapter_values, slots.values))
    modest = (each for each in fitting if each.cached_tokens >= _MODEST_TOKENS)
    return next((each for each in modest if fits(settings, replace(with_adapters, params=each), room)), fitting[0])


def device_of(settings: Settings, room: Placement) -> Device:
    if not room.gpus:
        return local_device()
    pool = settings.gpu_pools[room.pool]
    return Device(None if pool.advertised_only else pool.capability)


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
