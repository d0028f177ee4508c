"""Two submissions side by side, and which is better."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.charts import chart
from tiltyard.console.pages.differences import settings_of
from tiltyard.console.pages.lookup import Lookup, look_up
from tiltyard.console.pages.rendering import render
from tiltyard.errors import InputError
from tiltyard.pipeline.ranking.compare import allowed_comparison
from tiltyard.pipeline.ranking.compare import verdict as verdict_on
from tiltyard.pipeline.ranking.rating import fit_for_readers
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
def verdict(ctx: Ctx, new: str, old: str) -> Response:
    """What `tiltyard compare --battles 0` says, on the stored fit. The page fetches it once it is shown."""
    conf, platform = parse(CompareConf, {"new": new, "old": old, "battles": 0}), ctx.platform
    with platform.db.read() as db:
        first, second = allowed_comparison(db, platform.settings, ctx.caller.name, conf)
    ctx.refresh_ratings()
    found = verdict_on(platform, fit_for_readers(platform), first.submission_id, second.submission_id, DEFAULT_MARGIN)
    return render(ctx.request, "ranking/verdict.html", study=found, new=first, old=second, chart=chart, shows_age=True)
