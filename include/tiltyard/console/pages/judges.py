"""The versions of the learned judge, with their reports."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.rendering import render
from tiltyard.errors import InputError
from tiltyard.pipeline.learning.training import is_due
from tiltyard.pipeline.ranking.judge import judge_for
from tiltyard.records import judges, labels

router = APIRouter()

_VERSIONS = 10


@router.get("/judges")
def judges_page(ctx: Ctx, page: Annotated[int, Query(ge=1, le=1_000_000)] = 1) -> Response:
    settings = ctx.platform.settings
    with ctx.platform.db.read() as db:
        found = judges.find(db)
        latest = next(iter(found), None)
        new, due = labels.count_since(db, latest.timestamp if latest else None), is_due(db, settings)
        try:
            default, problem = judge_for(db, settings), None
        except InputError as error:
            default, problem = None, str(error)
    in_use_first = sorted(found, key=lambda version: not version.in_use)
    return render(
        ctx,
        "judges.html",
        versions=in_use_first[(page - 1) * _VERSIONS : page * _VERSIONS],
        latest=latest,
        new=new,
        is_due=due,
        default=default,
        problem=problem,
        page=page,
        has_older=len(found) > page * _VERSIONS,
    )
