"""The trigger forms.

Every default is null: the form sends all of its fields, and a default that arrived as a value could conflict with
the same field given in a preset or as JSON.

Numbers have their limits in the hint and not in the schema, and the task refuses a bad one in words. Given limits, the
browser would move a value inside them without saying so, and the API would answer with the whole schema.
"""

from typing import Any, get_args

from airflow.sdk import Param
from pydantic import BaseModel

from tiltyard.submission.actions import Promote, Scale, StartTest
from tiltyard.submission.aliases import DEFAULT_ALIAS
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.ranges import default_in_words, range_in_words
from tiltyard.submission.request import QUANTIZATION_ALIASES, Quantization, SubmissionRequest, SubmissionType
from tiltyard.submission.status import Action
from tiltyard.submission.templates import PRESETS, Formatter
from tiltyard.submission.typed_text import escaped
from tiltyard.submission.votes.study import DEFAULT_MARGIN

Form = dict[str, Param]
_LIST = ("array", "string")


def form_of(conf: type[BaseModel]) -> Form:
    """The conf's fields, with the titles and descriptions that its model gives them."""
    form: Form = {}
    for name, field in conf.model_json_schema()["properties"].items():
        title, hint, kind = field["title"].capitalize(), field["description"], field.get("anyOf", [field])[0]["type"]
        if kind in ("integer", "number"):
            form |= _number(conf, name, title, hint)
        elif not conf.model_fields[name].is_required():
            form[name] = _optional(title, hint, *(_LIST if kind == "array" else [kind]))
        elif kind == "object":
            form[name] = Param(description=hint, title=title, type=["string", "object"], format="multiline")
        else:
            form[name] = Param(description=hint, title=title, type=kind)
    return form


def submission_form() -> Form:
    return {
        "model_repo": _optional("Model repo", "A model or a LoRA adapter: a hub repo, a folder or an s3:// prefix."),
        "revision": _optional("Revision", "A branch, tag or commit. Default: the main branch."),
        "base_repo": _optional("Base repo", "Default: the one that the adapter names.", section="LoRA adapter"),
        "base_revision": _optional("Base revision", "A branch, tag or commit.", section="LoRA adapter"),
        "provider": _optional("Provider", "In place of a repo: a name in the setting `providers`.", section="Provider"),
        "provider_model": _optional("Provider's model", "The provider's own name for it.", section="Provider"),
        "model_name": _optional("Name", "Shown on the leaderboard. Default: the submission id."),
        "experiment": _optional("Experiment", "A label to group submissions by."),
        "labels": _optional("Labels", 'A JSON object of texts, such as {"run": "4f2a"}.', "string", "object"),
        "quantization": _optional(
            "Quantization", "Default: auto.", enum=[None, *get_args(Quantization), *QUANTIZATION_ALIASES]
        ),
        "gpu_pool": _optional("GPU pool", "Default: the smallest that fits."),
        "dedicated": _optional("Dedicated", "A server of its own. Default: it shares one if it can.", "boolean"),
        **_range_fields("Replicas", "Default: {}."),
        **_sampling_fields(),
        "system_prompt": _optional(
            "System prompt", "Goes before an app's own system messages.", format="multiline", section="Prompt format"
        ),
        **_formatter_fields("", "Prompt format", "the model's own chat template, or pygmalion if it has none"),
        "chat_template_kwargs": _optional(
            "Chat template kwargs",
            'Variables for the chat template, as JSON: {"enable_thinking": true}',
            *("string", "object"),
            section="Prompt format",
        ),
        "reward_repo": _optional("Reward repo", "A classifier, or learned, to pick the best reply.", section="Reward"),
        **_formatter_fields("reward_", "Reward", "the reward model's own chat template, or else pygmalion"),
        "submission_type": _optional(
            "Type", "Default: basic.", enum=[None, *get_args(SubmissionType)], section="Blend"
        ),
        "submissions": _optional(
            "Members", "Ids of live submissions, one a line or with commas.", *_LIST, section="Blend"
        ),
    }


def lifecycle_form() -> Form:
    return {
        "submission_id": _optional("Submission", "An id, an alias or a name. `rollback` and `unalias` need none."),
        "action": Param(title="Action", type="string", enum=[action.value for action in Action]),
        **_number(Scale, "replicas", "Replicas", "For `scale`: a fixed count, in place of a range.", section="Scale"),
        **_range_fields("Scale", "Blank: as it is."),
        "alias": _optional("Alias", f"Default: {DEFAULT_ALIAS}.", section="Alias"),
        **_number(Promote, "share", "Share", "For a canary: its share of the users.", section="Alias"),
        "if_compared": _optional(
            "If compared", "Only if its comparison with the alias's model passes.", "boolean", section="Alias"
        ),
        **_number(Promote, "margin", "Margin", f"In points. Default: {DEFAULT_MARGIN:g}.", section="Alias"),
        "test": _optional("Name", "`protect` starts this test, and `unprotect` stops it.", section="A/B test"),
        "rivals": _optional("Rivals", "The other members' ids, one a line or with commas.", *_LIST, section="A/B test"),
        "until": _optional("Until", "A date or time, in UTC unless it has an offset.", section="A/B test"),
        **_number(StartTest, "battles", "Battles", "End after so many between the members.", section="A/B test"),
    }


def _optional(title: str, description: str, *types: str, **schema: Any) -> Param:
    """The form draws the first type. The others are accepted from the API."""
    return Param(None, description, title=title, type=["null", *(types or ["string"])], **schema)


def _number(model: type[BaseModel], name: str, title: str, description: str, **schema: Any) -> Form:
    """With no `type`, it is drawn as a line of text. Airflow's number box goes blank at a typed `-1` or `.5`."""
    hint = f"{description} Range: {range_in_words(model, name)}."
    return {name: Param(None, hint, title=title, anyOf=[{"type": ["null", "number", "string"]}], **schema)}


def _range_fields(section: str, if_blank: str) -> Form:
    hints = {
        "min_replicas": "The fewest that run. With 0, it sleeps when it is idle.",
        "max_replicas": "The most that its load may ask for.",
        "idle_minutes": "How long it goes without a request before it sleeps.",
    }
    form: Form = {}
    for name, hint in hints.items():
        hint += " " + if_blank.format(SubmissionRequest.model_fields[name].default)
        form |= _number(SubmissionRequest, name, name.replace("_", " ").capitalize(), hint, section=section)
    return form


def _sampling_fields() -> Form:
    form: Form = {}
    for name, field in GenerationParams.model_json_schema()["properties"].items():
        title, description, default = field["title"].capitalize(), field["description"], default_in_words(name)
        if name == "stopping_words":
            hint = rf"{description} One a line, with \n for a line break, or a JSON list. Default: {default}"
            form[name] = _optional(title, hint, "string", "array", format="multiline", section="Sampling")
        else:
            hint = f"{description} Default: {default}."
            form |= _number(GenerationParams, name, title, hint, section="Sampling")
    return form


def _formatter_fields(prefix: str, section: str, default_format: str) -> Form:
    presets = f"A preset ({', '.join(PRESETS)}) or a JSON object. The fields below override it. "
    presets += f"Default: {default_format}."
    form = {f"{prefix}formatter": _optional("Formatter", presets, "string", "object", section=section)}
    for name, default in Formatter().model_dump().items():
        title = name.replace("_", " ").capitalize()
        if isinstance(default, bool):
            field = _optional(title, "Drop old turns whole.", "boolean", section=section)
        else:
            help_text = (
                rf'\n is a line break, \\ a backslash, and "" an empty template. In pygmalion: {escaped(default)}'
            )
            field = _optional(title, help_text, format="multiline", section=section)
        form[f"{prefix}{name}"] = field
    return form
