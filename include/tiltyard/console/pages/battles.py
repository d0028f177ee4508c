"""Blind battles to vote on, past battles to read, and two submissions side by side."""

from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query, Response
from sqlalchemy import Connection

from tiltyard.console.context import Ctx
from tiltyard.console.pages.differences import settings_of
from tiltyard.console.pages.rendering import render
from tiltyard.errors import InputError
from tiltyard.pipeline.ranking.compare import allowed_comparison
from tiltyard.pipeline.ranking.compare import verdict as verdict_on
from tiltyard.pipeline.ranking.rating import fit_for_readers
from tiltyard.records import battles, listing, studies, submissions
from tiltyard.records.overview import Brief, briefs
from tiltyard.submission.record import Record
from tiltyard.submission.votes.battle import Battle, VoteKind
from tiltyard.submission.votes.study import DEFAULT_MARGIN, CompareConf, Comparison
from tiltyard.validation import parse

router = APIRouter()

_PAGE_SIZE = 20
_STUDIES_SEARCHED = 50
_CANDIDATES = 10


class Lookup(NamedTuple):
    """What was typed in a form, and the submission that it names or those that may have been meant."""

    typed: str = ""
    record: Record | None = None
    problem: str | None = None
    candidates: Sequence[Brief] = ()
    status: int = 200


@router.get("/arena")
def arena(ctx: Ctx) -> Response:
    with ctx.platform.db.read() as db:
        return render(ctx, "arena.html", live=listing.count(db, listing.Query(status="live")))


@router.get("/vote")
def vote(ctx: Ctx) -> Response:
    return render(ctx, "vote.html")


@router.get("/battles")
def past_battles(
    ctx: Ctx,
    submission: str = "",
    against: str = "",
    outcome: battles.Outcome | Literal[""] = "",
    kind: VoteKind | Literal[""] = "",
    until: date | Literal[""] = "",
    texts: bool = False,
    before: Annotated[int | None, Query(ge=1, lt=2**63)] = None,
) -> Response:
    """One without a vote is never shown, so its names stay hidden."""
    found: dict[int, Battle] = {}
    conditions = [battles.of_kind(kind)] if kind else []
    conditions += [battles.up_to(until)] if until else []
    conditions += [battles.with_texts(of_people=ctx.is_operator)] if texts else []
    chosen = {"outcome": outcome, "kind": kind, "until": until, "texts": "on" if texts else ""}
    with ctx.platform.db.read() as db:
        own, rival = _look_up(db, submission), _look_up(db, against)
        lacks_submission = not own.typed and bool(rival.typed or outcome)
        status = 422 if lacks_submission else max(own.status, rival.status)
        if status == 200:
            found = battles.latest(
                db,
                _PAGE_SIZE + 1,
                *conditions,
                before=before,
                submission_id=own.record.submission_id if own.record else None,
                against=rival.record.submission_id if rival.record else None,
                outcome=outcome or None,
            )
        numbers = list(found)[:_PAGE_SIZE]
        names = briefs(db, {side for battle in found.values() for side in (battle.left, battle.right)})
        suggestions = listing.briefs(db, listing.Query(sort="newest"))
    return render(
        ctx,
        "battles.html",
        status,
        own=own,
        rival=rival,
        lacks_submission=lacks_submission,
        chosen={"submission": own.typed, "against": rival.typed} | chosen,
        battles=[found[number].as_shown(to_operator=ctx.is_operator) for number in numbers],
        names=names,
        suggestions=suggestions,
        before=before,
        older=numbers[-1] if len(found) > _PAGE_SIZE else None,
    )


@router.get("/compare")
def compare(ctx: Ctx, given: Annotated[list[str], Query(alias="id", default_factory=list)]) -> Response:
    names = [name.strip() for name in given if name.strip()]
    if len(names) > 2:
        raise InputError(f"a comparison takes two submissions, not {len(names)}")
    ctx.refresh_ratings()
    with ctx.platform.db.read() as db:
        sides = [*(_look_up(db, name) for name in names), Lookup(), Lookup()][:2]
        records = [side.record for side in sides if side.record]
        values: dict[str, Any] = {"suggestions": listing.briefs(db, listing.Query(sort="newest"))}
        if len({record.submission_id for record in records}) == 2:
            new, old = records
            found = studies.find(db, Comparison, _STUDIES_SEARCHED, submission_id=new.submission_id)
            values["studies"] = {key: study for key, study in found.items() if study.old == old.submission_id}
            values["settings"] = settings_of(records)
    status = max(side.status for side in sides)
    return render(ctx, "comparison.html", status, sides=sides, records=records, **values)


@router.get("/compare/verdict")
def verdict(ctx: Ctx, new: str, old: str) -> Response:
    """What `tiltyard compare --battles 0` says, on the stored fit. The page fetches it once it is shown."""
    conf, platform = parse(CompareConf, {"new": new, "old": old, "battles": 0}), ctx.platform
    with platform.db.read() as db:
        first, second, *_ = allowed_comparison(db, platform.settings, ctx.caller.name, conf)
    ctx.refresh_ratings()
    found = verdict_on(platform, fit_for_readers(platform), first.submission_id, second.submission_id, DEFAULT_MARGIN)
    return render(ctx, "ranking/verdict.html", study=found, new=first, old=second, shows_age=True)


def _look_up(db: Connection, typed: str) -> Lookup:
    """By id, alias or name. A near match is offered, and never taken for granted."""
    if not (typed := typed.strip()):
        return Lookup()
    try:
        return Lookup(typed, submissions.named(db, typed))
    except InputError as error:
        query = listing.Query(search=typed[:200] if typed.isprintable() else "", sort="newest", page_size=_CANDIDATES)
        candidates = listing.briefs(db, query) if query.search else []
        status = 404 if isinstance(error, submissions.UnknownSubmission) else 422
        return Lookup(typed, None, str(error), candidates, status)
