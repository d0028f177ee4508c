"""Routes for the learned judge."""

import uuid
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body

from tiltyard.arena.preference_files import read_preferences
from tiltyard.console.access import Started
from tiltyard.console.api.uploads import RAW_FILE, read_upload
from tiltyard.console.context import Ctx
from tiltyard.pipeline.learning.run_files import RunFiles
from tiltyard.pipeline.learning.training import pairs_of
from tiltyard.records import judges
from tiltyard.submission.confs import TrainConf
from tiltyard.submission.votes.learning import JudgeVersion

router = APIRouter(tags=["judges"])


@router.get("/judges")
def versions(ctx: Ctx) -> list[JudgeVersion]:
    """Every training's report, newest first."""
    with ctx.platform.db.read() as db:
        return judges.find(db)


@router.post("/judges/train")
async def train(ctx: Ctx) -> Started:
    """Start a training on the stored labels. For operators, as are the next two."""
    ctx.require_operator("train a judge")
    return Started(**dict(await ctx.start("train_judge", {})))


@router.post("/judges/train/import", openapi_extra=RAW_FILE)
async def train_on_file(ctx: Ctx) -> Started:
    """Start a training on the preference file that is the body."""
    ctx.require_operator("train a judge")
    run = ctx.new_run("train_judge", uuid.uuid4().hex)  # a run of its own, so that no upload replaces another

    def store(path: Path) -> None:
        pairs = pairs_of(read_preferences(path))
        RunFiles.begin(ctx.platform.store, run).save_pairs(pairs)

    await read_upload(ctx, store)
    await ctx.trigger(run, TrainConf(uploaded_pairs=True).model_dump())
    return Started(**dict(run))


@router.post("/judges/use")
def use(ctx: Ctx, name: Annotated[str, Body(embed=True, max_length=100)]) -> JudgeVersion:
    """Make `learned` mean this version, until a new one is accepted."""
    ctx.require_operator("choose the learned judge")
    with ctx.platform.db.write() as db:
        return judges.use(db, name)
