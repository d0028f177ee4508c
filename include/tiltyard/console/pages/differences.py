"""The settings of several submissions, to show where they differ."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tiltyard.submission.defaults import OPENAI_NAMES
from tiltyard.submission.record import Record
from tiltyard.submission.request import FLAT_KEYS

_SOURCE_FIELDS = (
    *("language_model", "revision", "base_repo", "model_size"),
    *("quantization_scheme", "resolved_reward_model"),
)


class Settings(NamedTuple):
    differing: dict[str, list[Any]]  # each record's value, in their order
    shared: dict[str, Any]


def settings_of(records: Sequence[Record]) -> Settings:
    rows, found = [_settings(record) for record in records], Settings({}, {})
    # A blend has few settings of its own. Among several models, that would make every setting differ.
    has_several_models = sum(not record.is_blend for record in records) > 1
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        first, *others = (
            value
            for record, value in zip(records, values, strict=True)
            if not (has_several_models and record.is_blend and value is None)
        )
        if any(other != first for other in others):
            found.differing[name] = values
        elif first is not None:
            found.shared[name] = first
    return found


def _settings(record: Record) -> dict[str, Any]:
    """A blend's members keep their own sampling and formats, and a provider gets only what was set."""
    labels = {f"label {name}": value for name, value in record.labels.items()}
    return (
        {name: getattr(record, name) for name in _SOURCE_FIELDS}
        | {name: getattr(record, name) or None for name in ("system_prompt", "chat_template_kwargs")}
        | labels
        | {key: _setting(record, key) for key in FLAT_KEYS}
    )


def _setting(record: Record, key: str) -> Any:
    if record.provider_options is not None:
        return record.provider_options.get(OPENAI_NAMES.get(key, key))
    group, field = FLAT_KEYS[key]
    return None if record.is_blend else getattr(getattr(record, group), field)
