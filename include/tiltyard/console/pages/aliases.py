"""The page for aliases: what each names, its sides' numbers, and its moves."""

from fastapi import APIRouter, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.rendering import render
from tiltyard.gateway.port import local_gateway_url
from tiltyard.pipeline.alias_reports import alias_reports
from tiltyard.records import overview
from tiltyard.submission.aliases import DEFAULT_ALIAS, share_in_words
from tiltyard.submission.status import LIVE

router = APIRouter()

_MOVES_SHOWN = 50


@router.get("/aliases")
def aliases_page(ctx: Ctx) -> Response:
    reports = alias_reports(ctx.platform)
    wanted = {side.submission_id for report in reports for side in report.sides.values()}
    wanted |= {move.submission_id for report in reports for move in report.history[-_MOVES_SHOWN:]}
    with ctx.platform.db.read() as db:
        live, names = overview.briefs_with_status(db, LIVE), overview.briefs(db, wanted)
    return render(
        ctx.request,
        "aliases.html",
        aliases=reports,
        live=live[::-1],
        names=names,
        share_in_words=share_in_words,
        default_alias=DEFAULT_ALIAS,
        moves_shown=_MOVES_SHOWN,
        gateway_url=local_gateway_url(ctx.platform.settings),
        may_operate=ctx.is_operator and ctx.caller.may_submit,
    )
