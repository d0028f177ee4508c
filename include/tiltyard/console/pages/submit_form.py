"""The form for a new submission, empty or filled from an earlier one."""

from typing import Annotated, get_args

from fastapi import APIRouter, Query, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.rendering import render
from tiltyard.submission.defaults import with_defaults
from tiltyard.submission.deployment import RANGE_FIELDS
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.ranges import default_in_words, range_in_words
from tiltyard.submission.record import Record
from tiltyard.submission.request import OWN_SERVER_PARAMS, Quantization, SubmissionRequest
from tiltyard.submission.templates import PRESETS
from tiltyard.submission.typed_text import write_stop_words

router = APIRouter()

_SAMPLING = GenerationParams.model_json_schema()["properties"]
_FIELDS = SubmissionRequest.model_fields


@router.get("/submit")
def submit_form(
    ctx: Ctx, source: Annotated[str, Query(alias="from")] = "", blend: bool = False, hosted: bool = False
) -> Response:
    first = ctx.record(source) if source else None
    if first:
        pins, defaults = _pins(first), first.kept_defaults
        given = first.asked.model_copy(update={name: getattr(first, name) for name in pins})
    else:
        pins, defaults = {}, ctx.platform.settings.request_defaults
        given = SubmissionRequest.model_construct(submission_type="blend" if blend else "basic")
    providers, is_hosted = list(ctx.platform.settings.providers), bool(given.provider) or (hosted and not first)
    if is_hosted:  # one that has left the settings is still what a resubmission has
        providers = list(dict.fromkeys(filter(None, [given.provider, *providers])))
    sampling = {name: each for name, each in _SAMPLING.items() if not (is_hosted and name in OWN_SERVER_PARAMS)}
    unset = {name: "the provider's" if is_hosted else default_in_words(name) for name in sampling}
    if is_hosted:
        unset["max_output_tokens"] = str(GenerationParams().max_output_tokens)
    stop_words = given.conf().get("generation_params", {}).get("stopping_words")
    return render(
        ctx,
        "submit.html",
        source=first,
        given=given,
        filled=given if is_hosted else with_defaults(given.model_copy(update={"model_repo": "any"}), defaults),
        is_hosted=is_hosted,
        providers=providers,
        defaults=defaults,
        unset=unset | defaults.get("generation_params", {}),
        range_defaults={name: defaults.get(name, _FIELDS[name].default) for name in RANGE_FIELDS},
        pins=pins,
        quantizations=get_args(Quantization),
        sampling=sampling,
        ranges={name: range_in_words(GenerationParams, name) for name in _SAMPLING},
        presets=PRESETS,
        stop_words="" if stop_words is None else write_stop_words(stop_words),
    )


def _pins(first: Record) -> dict[str, str]:
    """The revisions that admission found, as a branch may have moved. Each has the fields that name its repo."""
    if first.internal.plan is None:
        return {}
    base = "base_repo" if first.asked.base_repo else "base_repo model_repo"
    return {"revision": "model_repo"} | ({"base_revision": base} if first.base_revision else {})
