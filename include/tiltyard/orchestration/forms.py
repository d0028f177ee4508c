"""The trigger forms.

Every default is null: the form sends all of its fields, and a default that arrived as a value could conflict with
the same field given in a preset or as JSON.
"""

import json
from typing import Any, get_args

from airflow.sdk import Param

from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.request import QUANTIZATION_ALIASES, Quantization, SubmissionType
from tiltyard.submission.status import Action
from tiltyard.submission.templates import PRESETS, Formatter

Form = dict[str, Param]
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum")


def submission_form() -> Form:
    return {
        "model_repo": _optional("Model repo", "A Hugging Face repo, a folder or an s3:// prefix."),
        "revision": _optional("Revision", "A branch, tag or commit. Default: the main branch."),
        "model_name": _optional("Name", "Shown on the leaderboard. Default: the submission id."),
        "experiment": _optional("Experiment", "A label to group submissions by."),
        "quantization": _optional(
            "Quantization", "Default: auto.", enum=[None, *get_args(Quantization), *QUANTIZATION_ALIASES]
        ),
        "gpu_pool": _optional("GPU pool", "Default: the smallest that fits."),
        **_sampling_fields(),
        **_formatter_fields("", "Prompt format"),
        "reward_repo": _optional("Reward repo", "A sequence classifier that picks the best reply.", section="Reward"),
        **_formatter_fields("reward_", "Reward"),
        "submission_type": _optional(
            "Type", "Default: basic.", enum=[None, *get_args(SubmissionType)], section="Blend"
        ),
        "submissions": _optional("Members", "Ids of live submissions, one a line.", "array", section="Blend"),
    }


def profiling_form() -> Form:
    return {
        "submission_id": _submission_id(),
        "batches": _optional("Concurrency levels", "One a line.", "array"),
        "samples": _optional("Samples", "The most requests measured at a level.", "integer", minimum=1),
        "input_tokens": _optional("Input tokens", "At most the submission's own.", "integer", minimum=1),
        "output_tokens": _optional("Output tokens", "At most the submission's own.", "integer", minimum=1),
    }


def family_friendly_form() -> Form:
    return {
        "submission_id": _submission_id(),
        "samples": _optional(
            "Samples", "Judge exactly this many replies. Default: until the score is precise.", "integer", minimum=1
        ),
    }


def battles_form() -> Form:
    return {
        "submission_id": _optional("Submission id", "The model to test. Default: the whole field."),
        "budget": _optional("Budget", "The most battles to fight.", "integer", minimum=1),
    }


def sweep_form() -> Form:
    return {"dry_run": _optional("Dry run", "Report the decisions and change nothing.", "boolean")}


def lifecycle_form() -> Form:
    return {
        "submission_id": _submission_id(),
        "action": Param(title="Action", type="string", enum=[action.value for action in Action]),
        "test": _optional("Name", "`protect` starts this test, and `unprotect` stops it.", section="A/B test"),
        "rivals": _optional("Rivals", "The other members' ids, one a line.", "array", section="A/B test"),
        "until": _optional("Until", "A date or time, in UTC unless it has an offset.", section="A/B test"),
        "battles": _optional("Battles", "End after so many between the members.", "integer", section="A/B test"),
    }


def _submission_id() -> Param:
    return Param(title="Submission id", type="string")


def _optional(title: str, description: str, *types: str, **schema: Any) -> Param:
    """The form draws the first type. The others are accepted from the API."""
    return Param(None, description, title=title, type=["null", *(types or ["string"])], **schema)


def _sampling_fields() -> Form:
    form = {}
    for name, field in GenerationParams.model_json_schema()["properties"].items():
        is_list = field["type"] == "array"
        form[name] = _optional(
            field["title"].capitalize(),
            f"{field['description']}{' A JSON list.' if is_list else ''} Default: {json.dumps(field['default'])}",
            *(["string", "array"] if is_list else [field["type"]]),
            section="Sampling",
            **{bound: field[bound] for bound in _BOUNDS if bound in field},
        )
    return form


def _formatter_fields(prefix: str, section: str) -> Form:
    presets = f"A preset ({', '.join(PRESETS)}) or a JSON object. The fields below override it."
    form = {f"{prefix}formatter": _optional("Formatter", presets, "string", "object", section=section)}
    for name, default in Formatter():
        title = name.replace("_", " ").capitalize()
        if isinstance(default, bool):
            field = _optional(title, "Drop old turns whole.", "boolean", section=section)
        else:
            help_text = f'Type "" for an empty one. Default: {json.dumps(default)}'
            field = _optional(title, help_text, format="multiline", section=section)
        form[f"{prefix}{name}"] = field
    return form
