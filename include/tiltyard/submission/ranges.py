"""A field's limits and default in words, for hints and help."""

from pydantic import BaseModel

from tiltyard.submission.defaults import BEST_OF_WITH_REWARD
from tiltyard.submission.generation import GenerationParams

_DEFAULTS = {
    "stopping_words": r"none under a chat template, else \n",
    "max_input_tokens": "the rest of the context, up to {}",
    "best_of": f"{{}}, or {BEST_OF_WITH_REWARD} with a reward_repo",
    "max_output_tokens": "{}",
}


def default_in_words(name: str) -> str:
    """Of a sampling field, where the platform has no default of its own."""
    return _DEFAULTS.get(name, "the repo's, else {:g}").format(GenerationParams.model_fields[name].default)


def range_in_words(model: type[BaseModel], name: str) -> str:
    """Such as `from 1 to 64`. Its numbers can be typed as they stand. Empty if the field has no limit."""
    limits = {
        kind: getattr(rule, kind)
        for rule in model.model_fields[name].metadata
        for kind in ("ge", "gt", "le")
        if hasattr(rule, kind)
    }
    if limits.keys() == {"ge", "le"}:
        return f"from {limits['ge']} to {limits['le']}"
    words = {"ge": "at least", "gt": "above", "le": "at most"}
    return " and ".join(f"{words[kind]} {limit}" for kind, limit in limits.items())
