"""The request: one schema for the DAG conf, the CLI and the API."""

import json
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from tiltyard.errors import InputError, Problem
from tiltyard.submission.deployment import IdleMinutes, MaxReplicas, MinReplicas
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.kinds import Blend, Checkpoint, Hosted, SubmissionKind, kind_of
from tiltyard.submission.names import read_hub_address
from tiltyard.submission.template_kwargs import TemplateKwargs
from tiltyard.submission.templates import PRESETS, Formatter, template_warnings
from tiltyard.submission.typed_text import read_list, read_stop_words
from tiltyard.validation import (
    TOO_DEEP,
    FieldError,
    Strict,
    about_field,
    brief,
    parse,
    refuse_unknown_keys,
    require_storable,
    unknown_name,
    with_every_problem,
)

SubmissionType = Literal["basic", "blend", "reward_blend"]
Quantization = Literal["auto", "none", "w8a16", "w8a8", "fp8", "w4a16", "w4a16_gptq"]
MAX_LABELS = 32
MAX_SYSTEM_PROMPT = 40_000  # characters. A server's spec must fit a pod's annotation
NO_REWARD_FORMAT = (
    "the learned judge reads the conversation in its own way, so reward_formatter and reward_chat_template would have "
    "no effect. Leave them out, or name another reward_repo"
)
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
LabelName = Annotated[str, StringConstraints(pattern=r"^[^=]*$"), *get_args(Name)[1:]]
Label = Annotated[str, Field(coerce_numbers_to_str=True, max_length=999), AfterValidator(_printable)]


def require_range(least: int, most: int) -> None:
    if least > most:
        raise FieldError(f"min_replicas is {least}, which is above max_replicas, {most}", "min_replicas")


class SubmissionRequest(Strict):
    model_repo: Repo | None = None
    revision: Name | None = None
    base_repo: Repo | None = None
    base_revision: Name | None = None
    provider: Name | None = None
    provider_model: Name | None = None
    model_name: Name | None = None
    experiment: Name | None = None
    labels: dict[LabelName, Label] = Field({}, max_length=MAX_LABELS)
    quantization: Quantization = "auto"
    gpu_pool: Name | None = None
    dedicated: bool = False
    min_replicas: MinReplicas = 1
    max_replicas: MaxReplicas = 1
    idle_minutes: IdleMinutes = 15
    reward_repo: Repo | None = None
    generation_params: GenerationParams = GenerationParams()
    system_prompt: str | None = Field(None, max_length=MAX_SYSTEM_PROMPT)
    chat_persona: str | None = Field(None, max_length=MAX_SYSTEM_PROMPT)
    formatter: Formatter = Formatter()
    chat_template_kwargs: TemplateKwargs = {}
    adapter_chat_template: bool = True
    reward_formatter: Formatter = Formatter()
    reward_chat_template: bool = True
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
    def _has_a_range(self) -> Self:
        if "max_replicas" in self.model_fields_set:
            require_range(self.min_replicas, self.max_replicas)
        return self

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if self.submissions and not self.is_blend:
            raise FieldError("submissions needs a submission_type of 'blend' or 'reward_blend'", "submissions")
        match self.kind:
            case Blend(members):
                if changed := _changed(self, type(self).model_fields.keys() - _BLEND_FIELDS):
                    raise FieldError(
                        f"a blend cannot set {changed[0]}: its members keep their own settings", changed[0]
                    )
                if len(set(members)) < max(2, len(members)):
                    raise FieldError("a blend needs at least two submissions, each named once", "submissions")
            case _ if (self.provider is None) != (self.provider_model is None):
                message = "provider and provider_model go together: a provider's name, and its name for a model"
                raise FieldError(message, "provider_model" if self.provider else "provider")
            case Hosted():
                if changed := self._changed_for_own_server():
                    raise FieldError(
                        f"a provider's model cannot set {changed[0]}, as the provider serves it", changed[0]
                    )
            case Checkpoint(repo=""):
                raise FieldError("model_repo is required: a hub repo, a folder or an s3:// prefix", "model_repo")
        return self

    def _changed_for_own_server(self) -> list[str]:
        """A provider always uses the model's chat template, so only that formatter may be named."""
        has_templates = not self.formatter.model_fields_set.isdisjoint(self.formatter.templates)
        return [
            *_changed(self, type(self).model_fields.keys() - HOSTED_FIELDS - {"formatter"}),
            *_changed(self.generation_params, OWN_SERVER_PARAMS),
            *_changed(self.formatter, ["truncate_by_message"]),
            *(["formatter"] if has_templates and not self.formatter.chat_template_enabled else []),
        ]

    def conf(self) -> dict[str, Any]:
        """The fields that are set, from which `parse_request` makes this request again. Defaults fill the rest."""
        fields = {name: value for name, value in self if name in self.model_fields_set}
        for group in fields.keys() & _GROUP_FIELDS:
            values = fields[group]
            fields[group] = {name: value for name, value in values if name in values.model_fields_set} or None
        if "reward_repo" in fields:
            fields["reward_repo"] = self.reward_repo or "default"
        return {name: value for name, value in fields.items() if value is not None}

    @property
    def warnings(self) -> list[str]:
        joined = [
            f"stopping_words has {brief(word)} as one stop word; for several, give one a line or a JSON list"
            for word in self.generation_params.stopping_words
            if "," in word.strip(", ")
        ]
        warnings = [*template_warnings(self.formatter), *template_warnings(self.reward_formatter, "reward_"), *joined]
        if self.chat_template_kwargs and not self.formatter.chat_template_enabled:
            warnings.append("chat_template_kwargs has no effect, as the formatter is not a chat template")
        return warnings

    @property
    def kind(self) -> SubmissionKind:
        return kind_of(self)

    @property
    def is_blend(self) -> bool:
        return isinstance(self.kind, Blend)

    @property
    def uses_reward_chat_template(self) -> bool:
        """If the reward model has one. Forms send every field, so a formatter counts as given once it differs."""
        return self.reward_chat_template and self.reward_formatter == Formatter()


# Each names what is submitted, and is valid without any other field.
IDENTITIES = (("submission_type", "submissions"), ("provider", "provider_model"), ("model_repo",))
_BLEND_FIELDS = {"submission_type", "submissions", "model_name", "experiment", "labels"}
HOSTED_FIELDS = {
    *("provider", "provider_model", "model_name", "experiment", "labels"),
    *("generation_params", "system_prompt", "chat_persona", "chat_template_kwargs"),
}
OWN_SERVER_PARAMS = ("best_of", "max_input_tokens")  # these need a reward and a tokenizer
_GROUP_FIELDS = {
    "generation_params": list(GenerationParams.model_fields),
    "formatter": list(Formatter.model_fields),
    "reward_formatter": list(Formatter.model_fields),
}
FLAT_KEYS = {
    (f"reward_{field}" if group == "reward_formatter" else field): (group, field)
    for group, fields in _GROUP_FIELDS.items()
    for field in fields
    if (group, field) != ("reward_formatter", "chat_template_enabled")  # that is reward_chat_template
}
REQUEST_KEYS = [*SubmissionRequest.model_fields, *FLAT_KEYS]
# What other tools call our fields.
_OUR_NAMES = {
    **dict.fromkeys(("max_tokens", "max_new_tokens", "max_completion_tokens", "num_predict"), "max_output_tokens"),
    **dict.fromkeys(("max_model_len", "context_length", "num_ctx"), "max_input_tokens"),
    **dict.fromkeys(("system", "system_message", "instructions"), "system_prompt"),
    **dict.fromkeys(("enable_thinking", "reasoning_effort"), "chat_template_kwargs"),
    **dict.fromkeys(("stop", "stop_words", "stop_sequences", "stop_strings"), "stopping_words"),
    **dict.fromkeys(("n", "num_return_sequences"), "best_of"),
    **dict.fromkeys(("model", "repo", "repo_id", "model_id"), "model_repo"),
    **dict.fromkeys(("template", "chat_template", "format", "prompt_format"), "formatter"),
    **dict.fromkeys(("tags", "metadata"), "labels"),
    **dict.fromkeys(("base_url", "api_base", "api_key", "api_key_env"), "provider"),
}
_TOKEN_KEYS = ("hf_token", "hub_token", "token", "huggingface_token")


def _changed(model: Strict, among: Collection[str]) -> list[str]:
    """The fields that differ from their defaults. Forms send every field, so being set says nothing."""
    fields = type(model).model_fields
    return [name for name, value in model if name in among and value != fields[name].default]


def parse_request(conf: object) -> SubmissionRequest:
    """Read a request whose fields may be nested, flat, or both."""
    return _edited({}, conf)


def edit_request(request: SubmissionRequest, edits: Mapping[str, Any]) -> SubmissionRequest:
    """Apply edits to a request. They replace its values and do not conflict with them."""
    return _edited(request.conf(), edits)


def _edited(base: dict[str, Any], conf: object) -> SubmissionRequest:
    if not isinstance(conf, Mapping):
        raise InputError(f"a request must be an object of named fields, not {brief(conf)}")
    return with_every_problem(lambda given: _request(_nested(given, base)), conf)


def _request(nested: dict[str, Any]) -> SubmissionRequest:
    """A newline ends a turn in a text format. A chat template has a token for that, which the server finds."""
    try:
        params = (request := parse(SubmissionRequest, nested)).generation_params
    except InputError as error:
        raise InputError.of(map(_by_flat_key, error.problems)) from None
    if "stopping_words" in params.model_fields_set or not request.formatter.chat_template_enabled:
        return request
    values: dict[str, Any] = dict(params, stopping_words=[])
    still_unset = GenerationParams.model_construct(params.model_fields_set, **values)
    return request.model_copy(update={"generation_params": still_unset})


def _by_flat_key(problem: Problem) -> Problem:
    """As the forms and `--set` name the field."""
    for key, (group, field) in FLAT_KEYS.items():
        if problem.field and f"{problem.field}.".startswith(f"{(place := f'{group}.{field}')}."):
            return Problem(problem.message.replace(place, key, 1), problem.field.replace(place, key, 1))
    return problem


def _nested(conf: Mapping[str, Any], base: dict[str, Any]) -> dict[str, Any]:
    require_storable(conf)
    given = _with_hub_names(_known_fields(conf))
    nested = base | {key: value for key, value in given.items() if key not in FLAT_KEYS}
    for table in ("labels", "chat_template_kwargs"):
        if isinstance(text := given.get(table), str):
            nested[table] = _decode(table, text)
    if "submissions" in given:
        nested["submissions"] = read_list(given["submissions"])
    for group in _GROUP_FIELDS:
        preset, explicit = _read_group(group, given.get(group, {}))
        for key in given.keys() & FLAT_KEYS.keys():
            owner, field = FLAT_KEYS[key]
            if owner != group:
                continue
            value = _from_form(field, given[key])
            if field in explicit and explicit[field] != value:
                raise InputError(
                    f"{key} is {brief(value)} but {group}.{field} is {brief(explicit[field])}; give one", key
                )
            explicit[field] = value
        if group == "reward_formatter" and preset == dict(Formatter()):  # the default, asked for by name
            nested["reward_chat_template"] = given.get("reward_chat_template", False)
        is_reset = group == "formatter" and str(given.get(group)).strip().lower() == "default"
        nested[group] = explicit if is_reset else base.get(group, {}) | preset | explicit
    if nested["reward_formatter"].pop("chat_template_enabled", False):
        nested["reward_chat_template"] = True
    return nested


def _known_fields(conf: Mapping[str, Any]) -> dict[str, Any]:
    """Chaiverse's client also names a `platform`, and sends `hf_token` even when it has none."""
    if token := next((key for key in _TOKEN_KEYS if conf.get(key)), None):
        raise InputError(
            f"{token} is refused, as a request is stored and shown. An operator puts the hub token in the Connection "
            "tiltyard_huggingface, as its password",
            token,
        )
    fields = {key: value for key, value in conf.items() if key != "platform" and key not in _TOKEN_KEYS}
    _refuse_unknown(fields, REQUEST_KEYS, "key")
    return {key: value for key, value in fields.items() if value is not None}


def _refuse_unknown(given: Mapping[str, Any], valid: list[str], what: str) -> None:
    for key in given:
        if _OUR_NAMES.get(key) in valid:
            raise InputError(f"unknown {what} {key!r}; did you mean {_OUR_NAMES[key]!r}?", key)
    refuse_unknown_keys(given, valid, what)


def _with_hub_names(given: dict[str, Any]) -> dict[str, Any]:
    """A pasted address becomes a repo and a revision."""
    for repo, revision in (("model_repo", "revision"), ("base_repo", "base_revision")):
        if isinstance(given.get(repo), str):
            with about_field(repo):
                given[repo], given[revision] = read_hub_address(given[repo], given.get(revision))
    if isinstance(given.get("reward_repo"), str):
        with about_field("reward_repo"):
            given["reward_repo"], branch = read_hub_address(given["reward_repo"], None)
            if branch not in (None, "main"):
                raise InputError(f"reward_repo names the revision {brief(branch)}, and only its main branch is served")
    return {key: value for key, value in given.items() if value is not None}


def _read_group(group: str, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a group into the values that its preset implies and those given outright."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = _decode(group, value)
    if isinstance(value, str) and group != "generation_params":
        if (preset := PRESETS.get(value.strip().lower())) is None:
            raise InputError(unknown_name(f"{group} preset", value, PRESETS), group)
        return dict(preset), {}
    if not isinstance(value, Mapping):
        raise InputError(f"{group} must be an object of named fields, not {brief(value)}", group)
    _refuse_unknown(value, _GROUP_FIELDS[group], f"{group} key")
    return {}, {field: item for field, item in value.items() if item is not None}


def _from_form(field: str, value: Any) -> Any:
    """The trigger form cannot send an empty text or a list item with a newline, so those have a spelling."""
    if field == "stopping_words" and isinstance(value, str):
        return read_stop_words(value)
    return "" if field.endswith("_template") and value == '""' else value


def _decode(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{name} {TOO_DEEP}", name) from None
    except ValueError:
        raise InputError(f'{name} must be JSON such as {{"name": "value"}}, not {brief(text)}', name) from None
