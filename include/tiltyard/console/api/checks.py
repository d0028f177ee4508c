"""Routes that work something out, and start no run."""

from fastapi import APIRouter

from tiltyard.console.api.reading import RatingsNote, ratings
from tiltyard.console.context import Ctx, Fields
from tiltyard.pipeline.overview.report import Overview, overview
from tiltyard.pipeline.ranking import rating
from tiltyard.pipeline.rollout.admit import Admissibility, check_request
from tiltyard.submission.request import parse_request

router = APIRouter(tags=["records"])


@router.get("/status")
def status(ctx: Ctx) -> Overview:
    """The pools, the deployments, the line, GPU-hours, the aliases and what the next sweep would do."""
    ctx.refresh_ratings()
    return overview(ctx.platform)


@router.post("/check")
async def check(ctx: Ctx, fields: Fields) -> Admissibility:
    """Admission alone. It stores nothing."""
    ctx.require_submitter()
    return await ctx.run_in_model_pool(check_request, ctx.platform, parse_request(fields), ctx.rights_holder)


@router.post("/ratings")
def rate(ctx: Ctx) -> RatingsNote:
    """Rate the models now, if there are new votes, and wait for it. For operators."""
    ctx.require_operator("rate the models")
    rating.refresh(ctx.platform)
    return ratings(ctx)
