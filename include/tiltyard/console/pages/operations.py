"""The operator's pages: the parts of `tiltyard status` with past sweeps, the aliases, and the gateway's keys."""

from itertools import groupby
from typing import Annotated

from fastapi import APIRouter, Query, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.rendering import render
from tiltyard.gateway.port import local_gateway_url
from tiltyard.pipeline.alias_reports import alias_reports, removed_aliases
from tiltyard.pipeline.overview.costs import keys_with_costs
from tiltyard.pipeline.overview.report import next_due, next_sweep, when_in_words
from tiltyard.pipeline.overview.room import in_units, room
from tiltyard.pipeline.overview.usage import USAGE_DAYS, usage
from tiltyard.records import aliases, overview
from tiltyard.records.gateway import keys
from tiltyard.submission.aliases import DEFAULT_ALIAS, share_in_words
from tiltyard.submission.runs import now
from tiltyard.submission.status import LIVE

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
        ctx,
        "operations/page.html",
        room=held,
        in_units=in_units,
        when=when_in_words(settings.sweep_schedule, next_due(settings.sweep_schedule, now())),
        sweeps=[list(made)[::-1] for _, made in groupby(past[:_ROWS], lambda each: each.run_id)],
        names=names,
        page=page,
        has_older=len(past) > _ROWS,
        usage_days=USAGE_DAYS,
        most_rows=_ROWS,
    )


@router.get("/operations/computed")
def computed(ctx: Ctx) -> Response:
    """The parts that read the whole fit or a month's records, which the page fetches once it is shown."""
    ctx.refresh_ratings()
    sweep = next_sweep(ctx.platform, now())
    shown = {each.submission_id for part in (sweep.decisions, sweep.kept) for each in part[:_ROWS]}
    shown |= {each.submission_id for each in sweep.unranked[:_ROWS]}
    with ctx.platform.db.read() as db:
        names, hours = overview.briefs(db, shown), usage(db, now())
    return render(ctx, "operations/computed.html", sweep=sweep, usage=hours, names=names, most_rows=_ROWS)


@router.get("/aliases")
def aliases_page(ctx: Ctx) -> Response:
    reports = alias_reports(ctx.platform)
    with ctx.platform.db.read() as db:
        removed = removed_aliases(db)
        histories = [*(each.history for each in reports), *(each.history for each in removed[:_ROWS])]
        wanted = {name for history in histories for line in history[-_ROWS:] for name in line.models.values()}
        wanted |= {side.submission_id for report in reports for side in report.sides.values()}
        live, names = overview.briefs_with_status(db, LIVE), overview.briefs(db, wanted)
        serving = overview.serving(db)
    return render(
        ctx,
        "aliases.html",
        aliases=reports,
        removed=removed,
        live=live[::-1],
        serving=serving,
        names=names,
        share_in_words=share_in_words,
        default_alias=DEFAULT_ALIAS,
        most_rows=_ROWS,
        gateway_url=local_gateway_url(ctx.platform.settings),
    )


@router.get("/keys/costs")
def key_costs(ctx: Ctx) -> Response:
    """It may read every deployment's month, so the page fetches it once it is shown."""
    ctx.require_operator("list the gateway's keys")
    with ctx.platform.db.read() as db:
        return render(ctx, "key_costs.html", keys=keys_with_costs(db, ctx.platform.settings, now()))


@router.get("/keys")
def keys_page(ctx: Ctx) -> Response:
    with ctx.platform.db.read() as db:
        found, names = keys.find(db) if ctx.is_operator else [], list(aliases.find(db))
    return render(
        ctx,
        "keys.html",
        keys=sorted(found, key=lambda key: key.revoked_at is not None),
        default_limit=keys.DEFAULT_RATE_LIMIT,
        alias=DEFAULT_ALIAS if DEFAULT_ALIAS in names else next(iter(names), None),
        gateway_url=local_gateway_url(ctx.platform.settings),
    )
