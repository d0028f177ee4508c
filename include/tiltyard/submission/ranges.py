"""A field's limits in words, for hints and help."""

from pydantic import BaseModel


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
