"""The operator's page: the parts of `tiltyard status`, and past sweeps."""

from itertools import groupby
from typing import Annotated

from fastapi import APIRouter, Query, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.rendering import render
from tiltyard.pipeline.overview.next_sweep import next_due, next_sweep, when_in_words
from tiltyard.pipeline.overview.room import in_units, room
from tiltyard.pipeline.overview.usage import USAGE_DAYS, usage
from tiltyard.records import overview
from tiltyard.submission.runs import now

router = APIRouter()

_ROWS = 50


@router.get("/operations")
def operations(ctx: Ctx, page: Annotated[int, Query(ge=1, le=1_000_000)] = 1) -> Response:
    """`page` is of the past sweeps' decisions."""
    settings = ctx.platform.settings
    with ctx.platform.db.read() as db:
        held = room(db, settings)
        past = overview.past_decisions(db, _ROWS + 1, (page - 1) * _ROWS)
        names = overview.briefs(db, {each.submission_id for each in past})
    return render(
        ctx.request,
        "operations/page.html",
        room=held,
        in_units=in_units,
        when=when_in_words(settings.sweep_schedule, next_due(settings.sweep_schedule, now())),
        sweeps=[list(made)[::-1] for _, made in groupby(past[:_ROWS], lambda each: each.run_id)],
        names=names,
        page=page,
        has_older=len(past) > _ROWS,
        may_operate=ctx.is_operator and ctx.caller.may_submit,
        usage_days=USAGE_DAYS,
        most_rows=_ROWS,
    )


@router.get("/operations/computed")
def computed(ctx: Ctx) -> Response:
    """The parts that read the whole fit or a month's records, which the page fetches once it is shown."""
    ctx.refresh_ratings()
    sweep = next_sweep(ctx.platform, now())
    shown = {each.submission_id for each in sweep.decisions[:_ROWS]}
    with ctx.platform.db.read() as db:
        shown |= {each.submission_id for each in sweep.kept[:_ROWS]}
        names = overview.briefs(db, shown | {each.submission_id for each in sweep.unranked[:_ROWS]})
        hours = usage(db, now())
    return render(ctx.request, "operations/computed.html", sweep=sweep, usage=hours, names=names, most_rows=_ROWS)
