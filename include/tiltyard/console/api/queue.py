"""Routes for the queue of `compare --judge people`. A vote goes to `battles/BATTLE/vote`, as any other does."""

from fastapi import APIRouter

from tiltyard.console.context import Ctx
from tiltyard.pipeline.ranking import voting
from tiltyard.submission.votes.queue import NextBattle, QueueProgress

router = APIRouter(tags=["arena"])


@router.get("/queue")
def queues(ctx: Ctx) -> list[QueueProgress]:
    """The comparisons that wait for votes."""
    with ctx.platform.db.read() as db:
        return voting.progress(db)


@router.post("/queue/next")
def next_battle(ctx: Ctx) -> NextBattle:
    """A battle for the caller to vote on. Until they vote or skip, it is the same one."""
    return voting.next_battle(ctx.platform, ctx.caller.name, may_read_traffic=ctx.is_operator)


@router.post("/queue/{battle_id}/skip")
def skip(ctx: Ctx, battle_id: str) -> NextBattle:
    """Take the caller's battle out of the queue without a vote, and get the next."""
    voting.skip(ctx.platform, battle_id, ctx.caller.name)
    return next_battle(ctx)
