"""Options of other servers that a chat or completion may carry. One that would change the answer is refused."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any

from tiltyard.validation import brief

# The values at which an option does nothing, where those are not zero, false and empty.
_NEUTRAL: dict[str, list[Any]] = {
    **{name: [1] for name in ("n", "best_of", "top_p", "typical_p", "typical", "tfs", "tfs_z", "num_return_sequences")},
    **{name: [1] for name in ("repetition_penalty", "repeat_penalty", "rep_pen", "length_penalty", "guidance_scale")},
    **{name: [True] for name in ("add_special_tokens", "add_bos_token", "skip_special_tokens", "do_sample")},
    **{name: [True] for name in ("add_generation_prompt", "spaces_between_special_tokens")},
    "temperature": [],
    "logprobs": [False],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "tool_choice": ["none", "auto"],
    "function_call": ["none", "auto"],
    "reasoning_effort": ["none"],
    "verbosity": ["medium"],
}
# Servers keep adding options, so most are known by the words in their names.
_OPTION_WORDS = re.compile(
    r"(^|_)(penalty|pen|penalize|top|min|max|typical|tfs|mirostat|dry|xtc|dynatemp|temp|temperature|cutoff|smoothing"
    r"|sampler|samplers|sampling|beams?|guided|grammar|regex|schema|structured|format|formatter|stop|stopping|eos|bad"
    r"|banned|ban|allowed|logits?|logprobs?|probs|tools?|functions?|reasoning|thinking|template|truncate|truncation"
    r"|continue|echo|suffix|prefix|prefill|prompt|system|seed|documents|audio|search|verbosity|predict|ngram|repeat"
    r"|repetition|lora|generation|xargs|return|stream|watermarking)(_|$)"
)
# These have such a word, and change nothing in the answer.
_HARMLESS = re.compile(
    r"parallel_tool_calls|prompt_cache_\w+|cache_prompt|include_reasoning|stream_(options|interval)|(?!\w*token)\w+_id"
)


def refuse_options(given: Mapping[str, Any], honoured: Collection[str]) -> None:
    """Raises ValueError. Any other field is the client's own, such as `user` or `metadata`."""
    refused = []
    for name, value in given.items():
        if name in honoured or value is None or _HARMLESS.fullmatch(name):
            continue
        if name in _NEUTRAL:
            if value not in _NEUTRAL[name]:
                refused.append(name)
        elif value and _OPTION_WORDS.search(name):
            refused.append(name[:100])
        elif value and (meant := difflib.get_close_matches(name[:100].lower(), honoured, n=1, cutoff=0.8)):
            raise ValueError(f"unknown field {brief(name)}; did you mean {meant[0]!r}?")
    if refused:
        raise ValueError(f"not supported: {', '.join(refused[:20])}")
