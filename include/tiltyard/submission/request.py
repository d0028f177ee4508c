"""The request: one schema for the DAG conf, the CLI and the API."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from tiltyard.errors import InputError
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.templates import PRESETS, Formatter
from tiltyard.validation import TOO_DEEP, Strict, brief, parse, refuse_unknown_keys, require_storable, unknown_name

SubmissionType = Literal["basic", "blend", "reward_blend"]
Quantization = Literal["auto", "none", "w8a16", "w8a8", "fp8", "w4a16", "w4a16_gptq"]
QUANTIZATION_ALIASES = {"s0": "w8a16", "q4": "w4a16", "gptq": "w4a16_gptq"}


def _printable(text: str) -> str:
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as text copied from a page has
    for character in text:
        # Emoji and some scripts are spelt with joiners, which Python counts as unprintable.
        if not character.isprintable() and character not in "\u200c\u200d":
            raise ValueError(f"must be one line of printable text, but has {character!r}")
    return text


Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), AfterValidator(_printable)
]
Repo = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=999), AfterValidator(_printable)
]


class SubmissionRequest(Strict):
    model_repo: Repo | None = None
    revision: Name | None = None
    model_name: Name | None = None
    experiment: Name | None = None
    quantization: Quantization = "auto"
    gpu_pool: Name | None = None
    reward_repo: Repo | None = None
    generation_params: GenerationParams = GenerationParams()
    formatter: Formatter = Formatter()
    reward_formatter: Formatter = Formatter()
    submission_type: SubmissionType = "basic"
    submissions: list[Name] = Field([], max_length=32)

    @field_validator("quantization", mode="before")
    @classmethod
    def _resolve_alias(cls, value: Any) -> Any:
        return QUANTIZATION_ALIASES.get(value.lower(), value.lower()) if isinstance(value, str) else value

    @field_validator("reward_repo")
    @classmethod
    def _default_is_unset(cls, value: str | None) -> str | None:
        return None if value == "default" else value

    @model_validator(mode="after")
    def _names_a_repo_or_members(self) -> Self:
        if not self.is_blend:
            if self.submissions:
                raise ValueError("submissions needs a submission_type of 'blend' or 'reward_blend'")
            if self.model_repo is None:
                raise ValueError("model_repo is required: a hub repo, a folder or an s3:// prefix")
            return self
        if len(set(self.submissions)) < max(2, len(self.submissions)):
            raise ValueError("a blend needs at least two submissions, each named once")
        for name, field in type(self).model_fields.items():
            if name not in _BLEND_FIELDS and getattr(self, name) != field.default:
                raise ValueError(f"a blend cannot set {name}: its members keep their own settings")
        return self

    @property
    def is_blend(self) -> bool:
        return self.submission_type != "basic"


_BLEND_FIELDS = {"submission_type", "submissions", "model_name", "experiment"}
_GROUP_FIELDS = {
    "generation_params": list(GenerationParams.model_fields),
    "formatter": list(Formatter.model_fields),
    "reward_formatter": list(Formatter.model_fields),
}
FLAT_KEYS = {
    (f"reward_{field}" if group == "reward_formatter" else field): (group, field)
    for group, fields in _GROUP_FIELDS.items()
    for field in fields
}
REQUEST_KEYS = [*SubmissionRequest.model_fields, *FLAT_KEYS]


def parse_request(conf: object) -> SubmissionRequest:
    """Read a request whose fields may be nested, flat, or both."""
    return parse(SubmissionRequest, _nested(conf, base={}))


def edit_request(request: SubmissionRequest, edits: Mapping[str, Any]) -> SubmissionRequest:
    """Apply edits to a request. They replace its values and do not conflict with them."""
    return parse(SubmissionRequest, _nested(edits, base=request.model_dump()))


def _nested(conf: object, base: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(conf, Mapping):
        raise InputError(f"a request must be an object of named fields, not {brief(conf)}")
    require_storable(conf)
    refuse_unknown_keys(conf, REQUEST_KEYS)
    given = {key: value for key, value in conf.items() if value is not None}
    nested = base | {key: value for key, value in given.items() if key not in FLAT_KEYS}
    for group in _GROUP_FIELDS:
        preset, explicit = _read_group(group, given.get(group, {}))
        for key in given.keys() & FLAT_KEYS.keys():
            owner, field = FLAT_KEYS[key]
            if owner != group:
                continue
            value = _from_form(field, given[key])
            if field in explicit and explicit[field] != value:
                raise InputError(f"{key} is {brief(value)} but {group}.{field} is {brief(explicit[field])}; give one")
            explicit[field] = value
        nested[group] = base.get(group, {}) | preset | explicit
    return nested


def _read_group(group: str, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a group into the values that its preset implies and those given outright."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = _decode(group, value)
    if isinstance(value, str) and group != "generation_params":
        if (preset := PRESETS.get(value.strip().lower())) is None:
            raise InputError(unknown_name(f"{group} preset", value, PRESETS))
        return preset.model_dump(), {}
    if not isinstance(value, Mapping):
        raise InputError(f"{group} must be an object of named fields, not {brief(value)}")
    refuse_unknown_keys(value, _GROUP_FIELDS[group], f"{group} key")
    return {}, {field: item for field, item in value.items() if item is not None}


def _from_form(field: str, value: Any) -> Any:
    """The trigger form cannot send an empty text or a list item with a newline, so it sends those as JSON."""
    if field == "stopping_words" and isinstance(value, str):
        return _decode(field, value)
    return "" if field.endswith("_template") and value == '""' else value


def _decode(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{name} {TOO_DEEP}") from None
    except ValueError:
        example = r'["\n", "You:"]' if name == "stopping_words" else '{"name": "value"}'
        raise InputError(f"{name} must be JSON such as {example}, not {brief(text)}") from None
