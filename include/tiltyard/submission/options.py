"""What a chat or completion may carry besides the fields that its route reads. Anything else is refused by name."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

# These say nothing about the answer, so they may have any value.
_BOOKKEEPING = frozenset(
    {
        *("model", "user", "safety_identifier", "metadata", "store", "service_tier", "priority"),
        *("id", "request_id", "session_id", "chat_id", "conversation_id", "user_id"),
        *("trace_id", "thread_id", "message_id", "tags", "usage"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "cache_prompt", "cache_salt"),
        *("prediction", "parallel_tool_calls", "include_reasoning", "stream_options", "stream_interval"),
    }
)
# The values at which an option does nothing, where those are not zero, false and empty.
_NEUTRAL: dict[str, list[Any]] = {
    **{name: [1] for name in ("n", "best_of", "top_p", "typical_p", "typical", "tfs", "tfs_z", "num_return_sequences")},
    **{name: [1] for name in ("repetition_penalty", "repeat_penalty", "rep_pen", "length_penalty", "guidance_scale")},
    **{name: [True] for name in ("add_special_tokens", "add_bos_token", "skip_special_tokens", "do_sample")},
    **{name: [True] for name in ("add_generation_prompt", "spaces_between_special_tokens")},
    "temperature": [],
    "seed": [-1],
    "logprobs": [False],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "tool_choice": ["none", "auto"],
    "function_call": ["none", "auto"],
    "reasoning_effort": ["none"],
    "verbosity": ["medium"],
}
_SUCCESSORS = {"functions": "tools", "function_call": "tool_choice"}
_MOST_NAMED = 20


def refuse_options(given: Mapping[str, Any], honoured: Collection[str]) -> None:
    """Raises ValueError. An option that is switched off is let through, as chat front ends send all that they know."""
    refused = [name[:100] for name, value in given.items() if name not in honoured and _has_effect(name, value)]
    if refused:
        meant = difflib.get_close_matches(refused[0].lower(), honoured, n=1, cutoff=0.8)
        meant = [_SUCCESSORS[refused[0]]] if _SUCCESSORS.get(refused[0]) in honoured else meant
        hint = f"did you mean {meant[0]!r}?" if meant else f"the fields are {', '.join(sorted(honoured))}"
        raise ValueError(f"not supported: {', '.join(refused[:_MOST_NAMED])}; {hint}")


def _has_effect(name: str, value: Any) -> bool:
    if value is None or name in _BOOKKEEPING:
        return False
    return value not in _NEUTRAL[name] if name in _NEUTRAL else bool(value)
