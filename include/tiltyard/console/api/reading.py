"""Routes that read records. `tiltyard list` and `show` import these alone, so they import nothing slow."""

import json
from collections.abc import Iterator
from datetime import date, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from tiltyard.console.access import Me
from tiltyard.console.api.json_lines import text_lines
from tiltyard.console.context import Ctx
from tiltyard.pipeline.overview.costs import submission_cost
from tiltyard.records import history, listing, standings, submissions
from tiltyard.records.history import Event, LogItem
from tiltyard.records.submissions import UnknownSubmission
from tiltyard.submission.cost import SubmissionCost
from tiltyard.submission.record import PublicRecord, Record
from tiltyard.submission.runs import now
from tiltyard.submission.status import Status
from tiltyard.validation import brief

router = APIRouter(tags=["records"])


class DetailedRecord(PublicRecord, frozen=True):
    logs: list[LogItem]
    events: list[Event]


class RecordPage(BaseModel):
    total: int
    records: list[PublicRecord]


class RatingsNote(BaseModel):
    fitted_at: datetime | None
    judge_agreement: str | None


@router.get("/models/")
@router.get("/models", include_in_schema=False)  # curl would show nothing of a redirect
def own_submissions(ctx: Ctx) -> dict[str, Status]:
    """The caller's submissions, from id to status."""
    with ctx.platform.db.read() as db:
        return submissions.statuses(db, list(Status), developer_uid=ctx.caller.name)


@router.get("/models/{submission_id}")
def submission(ctx: Ctx, submission_id: str, skip_logs: Annotated[int, Query(ge=0, le=2**31)] = 0) -> DetailedRecord:
    """The record, with its log and events. `skip_logs` leaves out so many of the log's first items."""
    if ctx.record(submission_id).deployed_at:
        ctx.refresh_ratings()
    return _detailed(ctx, ctx.record(submission_id), skip_logs)


@router.get("/requests/{submission_id}")
def request_of(ctx: Ctx, submission_id: str) -> dict[str, Any]:
    """The request without its defaults, which is what a resubmission edits."""
    return ctx.record(submission_id).asked.conf()


@router.get("/costs/{submission_id}")
def cost_of(ctx: Ctx, submission_id: str) -> SubmissionCost:
    """Its hours, tokens and their price: in all, for 1,000 chats, and at its profiled throughput."""
    record = ctx.record(submission_id)
    with ctx.platform.db.read() as db:
        return submission_cost(db, ctx.platform.settings, record, now())


@router.get("/runs/{run_id:path}")
def submission_of_run(ctx: Ctx, run_id: str) -> DetailedRecord:
    """The record that a run of `tiltyard_submission` made."""
    with ctx.platform.db.read() as db:
        record = submissions.of_run(db, run_id) if run_id.isprintable() else None
    if record is None:
        raise UnknownSubmission(f"run {brief(run_id)} has no record; it may not have been admitted yet")
    return _detailed(ctx, record)


@router.get("/submissions")
def search(ctx: Ctx, query: Annotated[listing.Query, Query()]) -> RecordPage:
    """Everyone's submissions: searched, sorted and paged."""
    ctx.refresh_ratings()
    with ctx.platform.db.read() as db:
        return RecordPage(total=listing.count(db, query), records=list(listing.page(db, query)))


@router.get("/records", response_class=StreamingResponse)
def export_records(ctx: Ctx, query: Annotated[listing.Query, Query()]) -> StreamingResponse:
    """All pages of `/submissions`, as JSON Lines."""
    ctx.refresh_ratings()
    batches = listing.json_batches(ctx.platform.db, query)
    return text_lines((text for batch in batches for text in batch.values()), "records")


@router.get("/leaderboard", response_model=dict[str, PublicRecord])
def leaderboard(
    ctx: Ctx, start_date: date | datetime | None = None, end_date: date | datetime | None = None
) -> StreamingResponse:
    """Every submission that has been live, best first, by id. `/submissions` is the paged form."""
    ctx.refresh_ratings()
    days = [moment.date() if isinstance(moment, datetime) else moment for moment in (start_date, end_date)]
    query = listing.Query(has_been_live=True, start_date=days[0], end_date=days[1])
    return StreamingResponse(_json_object(listing.json_batches(ctx.platform.db, query)), media_type="application/json")


@router.get("/ratings")
def ratings(ctx: Ctx) -> RatingsNote:
    """When the models were last rated, and how well a judge whose votes decide agrees with people."""
    with ctx.platform.db.read() as db:
        return RatingsNote(**dict(standings.last_fit(db)))


@router.get("/me")
def me(ctx: Ctx) -> Me:
    """Who the token belongs to."""
    return Me(name=ctx.caller.name, may_submit=ctx.caller.may_submit, is_operator=ctx.is_operator)


def _json_object(batches: Iterator[dict[str, str]]) -> Iterator[str]:
    yield "{"
    for number, batch in enumerate(batches):
        yield ", " * bool(number) + ", ".join(f"{json.dumps(key)}: {text}" for key, text in batch.items())
    yield "}"


def _detailed(ctx: Ctx, record: Record, skip_logs: int = 0) -> DetailedRecord:
    with ctx.platform.db.read() as db:
        logs = history.log_of(db, record.submission_id, skip=skip_logs)
        events = history.events_of(db, record.submission_id)
    return DetailedRecord(**dict(record), logs=logs, events=events)
