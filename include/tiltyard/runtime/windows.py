"""A request's window: its `max_input_tokens` and `max_output_tokens`. A default one shrinks where memory is short."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tiltyard.runtime.demand import Demand, adapter_slots
from tiltyard.runtime.placement import fits
from tiltyard.settings import Settings
from tiltyard.submission.generation import DEFAULT_INPUT_TOKENS, SHORTEST_DEFAULT_REPLY, GenerationParams
from tiltyard.submission.plan import Placement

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
