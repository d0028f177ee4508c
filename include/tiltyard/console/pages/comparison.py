"""Two submissions side by side, and which is better."""

from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Query, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.charts import chart
from tiltyard.console.pages.differences import settings_of
from tiltyard.console.pages.lookup import Lookup, look_up
from tiltyard.console.pages.rendering import render
from tiltyard.errors import InputError
from tiltyard.pipeline.ranking.compare import allowed_comparison
from tiltyard.pipeline.ranking.compare import verdict as verdict_now
from tiltyard.records import listing, studies
from tiltyard.submission.votes.study import DEFAULT_MARGIN, CompareConf, Comparison
from tiltyard.validation import parse

router = APIRouter()

_STUDIES_SEARCHED = 50


@router.get("/compare")
def compare(ctx: Ctx, given: Annotated[list[str], Query(alias="id", default_factory=list)]) -> Response:
    names = [name.strip() for name in given if name.strip()]
    if len(names) > 2:
        raise InputError(f"a comparison takes two submissions, not {len(names)}")
    ctx.refresh_ratings()
    with ctx.platform.db.read() as db:
        sides = [*(look_up(db, name) for name in names), Lookup(), Lookup()][:2]
        records = [side.record for side in sides if side.record]
        values: dict[str, Any] = {"suggestions": listing.briefs(db, listing.Query(sort="newest"))}
        if len({record.submission_id for record in records}) == 2:
            new, old = records
            found = studies.find(db, Comparison, _STUDIES_SEARCHED, submission_id=new.submission_id)
            values["studies"] = {key: study for key, study in found.items() if study.old == old.submission_id}
            values["settings"] = settings_of(records)
    status = max(side.status for side in sides)
    return render(ctx.request, "comparison.html", status, sides=sides, records=records, chart=chart, **values)


@router.get("/compare/verdict")
async def verdict(ctx: Ctx, new: str, old: str) -> Response:
    """What `tiltyard compare --battles 0` says. The page fetches it, so as not to wait for the fit."""

    def decide() -> Response:
        conf, settings = parse(CompareConf, {"new": new, "old": old, "battles": 0}), ctx.platform.settings
        with ctx.platform.db.read() as db:
            records = allowed_comparison(db, settings, ctx.caller.name, conf)
        found = verdict_now(ctx.platform, records[0].submission_id, records[1].submission_id, DEFAULT_MARGIN)
        return render(ctx.request, "ranking/verdict.html", study=found, new=records[0], old=records[1], chart=chart)

    # A verdict rates the whole arena, which takes seconds and much memory in a large one. So only one runs at a time.
    async with ctx.request.app.state.verdict_lock:
        if await ctx.request.is_disconnected():
            return Response(status_code=204)
        return await to_thread.run_sync(decide)
