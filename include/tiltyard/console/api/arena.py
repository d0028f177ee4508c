"""Routes for battles and votes."""

from itertools import chain, islice
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from tiltyard.arena.vote_files import read_votes
from tiltyard.console.api.json_lines import json_lines
from tiltyard.console.api.uploads import RAW_FILE, read_upload
from tiltyard.console.context import Context, Ctx
from tiltyard.errors import InputError
from tiltyard.pipeline.learning import exports
from tiltyard.pipeline.ranking import ab_tests, battles, rating
from tiltyard.pipeline.ranking.vote_import import import_votes
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records import battles as stored_battles
from tiltyard.records import set_aside
from tiltyard.records.set_aside import SetAside, Whose
from tiltyard.submission.votes.battle import Battle, VoteKind, Winner
from tiltyard.submission.votes.learning import ExportFormat
from tiltyard.submission.votes.study import AbTest
from tiltyard.validation import Strict

router = APIRouter(tags=["arena"])


class Vote(Strict):
    winner: Winner


class Reveal(BaseModel):
    winner: Winner
    left: str
    right: str
    left_name: str
    right_name: str


class Imported(BaseModel):
    imported: int
    skipped: int


@router.post("/battles/{battle_id}/vote")
def vote(ctx: Ctx, battle_id: str, body: Vote) -> Reveal:
    """The battle's one vote, by the user who asked for it."""
    return _reveal(ctx, battles.cast_vote(ctx.platform, battle_id, body.winner, ctx.caller.name))


@router.get("/battles/{battle_id}/vote")
def stored_vote(ctx: Ctx, battle_id: str) -> Reveal:
    """For a voter who did not get the answer to their vote."""
    with ctx.platform.db.read() as db:
        battle = stored_battles.get(db, battle_id)
    if battle.voter != ctx.caller.name:
        raise Forbidden("only the user who asked for a battle may read its vote here")
    if battle.winner is None:
        raise HTTPException(404, f"battle {battle_id} has no vote yet")
    return _reveal(ctx, battle)


def _reveal(ctx: Context, battle: Battle) -> Reveal:
    left_name, right_name = (ctx.record(side).model_name for side in (battle.left, battle.right))
    return Reveal(
        winner=battle.winner, left=battle.left, right=battle.right, left_name=left_name, right_name=right_name
    )


@router.post("/battles/import", openapi_extra=RAW_FILE)
async def import_battles(ctx: Ctx) -> Imported:
    """Store the votes of the CSV, JSON Lines or Parquet file that is the body. For operators."""
    ctx.require_operator("import votes")

    def store(path: Path) -> Imported:
        votes = read_votes(path)
        imported = import_votes(ctx.platform, votes)
        rating.refresh(ctx.platform)
        return Imported(imported=imported, skipped=len(votes) - imported)

    return await read_upload(ctx, store)


@router.get("/preferences", response_class=StreamingResponse)
def preferences(
    ctx: Ctx,
    submission_id: str | None = None,
    kind: VoteKind | None = None,
    whole: bool = False,
    form: Annotated[ExportFormat | None, Query(alias="format")] = None,
) -> StreamingResponse:
    """JSON Lines for TRL: `dpo` pairs, the default, or `kto` rows. With `whole`, every voted battle as it is stored.

    They are people's labels unless `kind` is `judge`. People's names and texts go to operators only.
    """
    if whole and form:
        raise InputError("give either whole or a format")
    name = ctx.record(submission_id).submission_id if submission_id else None
    if whole:
        rows = exports.whole_battles(ctx.platform, name, kind, for_operator=ctx.is_operator)
    else:
        rows = exports.training_rows(ctx.platform, form or "dpo", name, kind or "human", for_operator=ctx.is_operator)
    first = list(islice(rows, 1))  # a refusal must come before the answer begins
    return json_lines(chain(first, rows), f"{name or 'all'}-{form or 'preferences'}")


@router.get("/battles/set-aside")
def votes_set_aside(ctx: Ctx) -> list[SetAside]:
    """The voters and keys whose votes do not count. For operators, as are the next two."""
    ctx.require_operator("see whose votes are set aside")
    with ctx.platform.db.read() as db:
        return set_aside.find(db)


@router.post("/battles/set-aside")
def set_votes_aside(ctx: Ctx, whose: Whose) -> list[SetAside]:
    ctx.require_operator("set votes aside")
    return battles.set_votes_aside(ctx.platform, whose, ctx.caller.name)


@router.post("/battles/reinstate")
def reinstate_votes(ctx: Ctx, whose: Whose) -> list[SetAside]:
    ctx.require_operator("reinstate votes")
    return battles.set_votes_aside(ctx.platform, whose, ctx.caller.name, undo=True)


@router.get("/ab-tests")
def ab_test_reports(ctx: Ctx) -> list[AbTest]:
    """Every A/B test, with its head-to-head results."""
    return ab_tests.reports(ctx.platform)
