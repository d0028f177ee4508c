"""Past battles, to read. One without a vote is never shown, so its names stay hidden."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.lookup import look_up
from tiltyard.console.pages.rendering import render
from tiltyard.records import battles, listing
from tiltyard.records.battles import Outcome
from tiltyard.records.overview import briefs
from tiltyard.submission.votes.battle import Battle

router = APIRouter()

_PAGE_SIZE = 20
_TURNS_SHOWN = 40


@router.get("/battles")
def past_battles(
    ctx: Ctx,
    submission: str = "",
    against: str = "",
    outcome: Outcome | Literal[""] = "",
    before: Annotated[int | None, Query(ge=1, lt=2**63)] = None,
) -> Response:
    found: dict[int, Battle] = {}
    with ctx.platform.db.read() as db:
        own, rival = look_up(db, submission), look_up(db, against)
        lacks_submission = not own.typed and bool(rival.typed or outcome)
        status = 422 if lacks_submission else max(own.status, rival.status)
        if status == 200:
            found = battles.latest(
                db,
                _PAGE_SIZE + 1,
                before=before,
                submission_id=own.record.submission_id if own.record else None,
                against=rival.record.submission_id if rival.record else None,
                outcome=outcome or None,
            )
        numbers = list(found)[:_PAGE_SIZE]
        names = briefs(db, {side for battle in found.values() for side in (battle.left, battle.right)})
        suggestions = listing.briefs(db, listing.Query(sort="newest"))
    return render(
        ctx.request,
        "battles.html",
        status,
        own=own,
        rival=rival,
        lacks_submission=lacks_submission,
        chosen={"submission": own.typed, "against": rival.typed, "outcome": outcome},
        battles=[found[number].as_shown(to_operator=ctx.is_operator) for number in numbers],
        names=names,
        suggestions=suggestions,
        turns_shown=_TURNS_SHOWN,
        before=before,
        older=numbers[-1] if len(found) > _PAGE_SIZE else None,
        is_operator=ctx.is_operator,
    )
