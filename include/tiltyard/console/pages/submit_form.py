"""The form for a new submission, empty or filled from an earlier one."""

from typing import Annotated, get_args

from fastapi import APIRouter, Query, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.rendering import render
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.ranges import range_in_words
from tiltyard.submission.record import Record
from tiltyard.submission.request import Quantization, SubmissionRequest
from tiltyard.submission.templates import PRESETS

router = APIRouter()

_SAMPLING = GenerationParams.model_json_schema()["properties"]
_RANGES = {name: range_in_words(GenerationParams, name) for name in _SAMPLING}


@router.get("/submit")
def submit_form(ctx: Ctx, source: Annotated[str, Query(alias="from")] = "", blend: bool = False) -> Response:
    first = ctx.record(source) if source else None
    given = (
        _pinned(first) if first else SubmissionRequest.model_construct(submission_type="blend" if blend else "basic")
    )
    return render(
        ctx.request,
        "submit.html",
        source=first,
        given=given,
        pins=_pins(first) if first else {},
        quantizations=get_args(Quantization),
        sampling=_SAMPLING,
        ranges=_RANGES,
        presets=PRESETS,
    )


def _pinned(first: Record) -> SubmissionRequest:
    """A branch or a folder may hold other weights by now."""
    return first.internal.request.model_copy(update={name: getattr(first, name) for name in _pins(first)})


def _pins(first: Record) -> dict[str, str]:
    """The revisions that admission found, each with the fields that name its repo."""
    if first.internal.plan is None:
        return {}
    base = "base_repo" if first.internal.request.base_repo else "base_repo model_repo"
    return {"revision": "model_repo"} | ({"base_revision": base} if first.base_revision else {})
