"""What real users did with a model: their requests and their feedback."""

from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from statistics import quantiles

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.records import submissions
from tiltyard.records.tables import chats, feedback, feedback_totals, upsert
from tiltyard.submission.runs import now
from tiltyard.submission.votes.feedback import Feedback, FeedbackTotals

USAGE_DAYS = 14
GATEWAY_SENDER = ""  # no user has this name
_MAX_CHATS_READ = 20_000


class Usage(BaseModel, frozen=True):
    """Of the last `USAGE_DAYS` days, and at most their latest 20,000 requests."""

    requests: int
    errors: int
    latency_p50: float | None
    latency_p90: float | None
    latency_p99: float | None
    requests_by_day: dict[date, int]


class StoredFeedback(BaseModel, frozen=True):
    timestamp: datetime
    sender: str
    document: Feedback


def add_chat(db: sa.Connection, submission_id: str, seconds: float | None) -> None:
    db.execute(chats.insert().values(submission_id=submission_id, timestamp=now(), seconds=seconds))


def latest_seconds(
    db: sa.Connection, submission_id: str, since: datetime, limit: int, **equal: str
) -> list[float | None]:
    """Of its latest requests. None stands for one that failed."""
    query = sa.select(chats.c.seconds).filter_by(submission_id=submission_id, **equal).where(chats.c.timestamp >= since)
    return list(db.scalars(query.order_by(chats.c.timestamp.desc()).limit(limit)))


def percentiles(values: list[float], *ranks: int) -> list[float | None]:
    cuts = quantiles(values * 2 if len(values) == 1 else values, n=100, method="inclusive") if values else None
    return [cuts[rank - 1] if cuts else None for rank in ranks]


def usage(db: sa.Connection, submission_id: str) -> Usage:
    since = now() - timedelta(days=USAGE_DAYS)
    latest = latest_seconds(db, submission_id, since, _MAX_CHATS_READ)
    p50, p90, p99 = percentiles([seconds for seconds in latest if seconds is not None], 50, 90, 99)
    return Usage(
        requests=len(latest),
        errors=latest.count(None),
        latency_p50=p50,
        latency_p90=p90,
        latency_p99=p99,
        requests_by_day=_requests_by_day(db, submission_id, since),
    )


def _requests_by_day(db: sa.Connection, submission_id: str, since: datetime) -> dict[date, int]:
    """Counted by the database, as parsing each request's time takes longer than the rest of a page."""
    moment = chats.c.timestamp
    recent = sa.select(moment).filter_by(submission_id=submission_id).where(moment >= since)
    oldest = db.scalar(recent.order_by(moment.desc()).offset(_MAX_CHATS_READ - 1).limit(1)) or since
    counted = sa.select(sa.func.count()).select_from(chats).filter_by(submission_id=submission_id)
    midnights = (datetime.combine(since.date() + timedelta(days), time(), UTC) for days in range(USAGE_DAYS + 2))
    return {
        start.date(): count
        for start, end in pairwise(midnights)
        if (count := db.scalar(counted.where(moment >= max(start, oldest), moment < end)))
    }


def add_feedback(db: sa.Connection, submission_id: str, sender: str, given: Feedback) -> None:
    """Store it, and bring the record's totals up to date. Thumbs and propriety may arrive one after the other."""
    submissions.get(db, submission_id)
    # Writing the totals first locks their row, so that two who give feedback on one model count each other's.
    db.execute(upsert(db, feedback_totals, {"submission_id": submission_id, "document": {}}))
    identity = {"submission_id": submission_id, "sender": sender, "conversation_id": given.conversation_id}
    earlier = db.scalar(sa.select(feedback.c.document).filter_by(**identity)) or {}
    merged = earlier | given.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    ratings = {name: merged.get(name) for name in ("thumbs_up", "appropriate")}
    db.execute(feedback.delete().filter_by(**identity))
    db.execute(feedback.insert().values(**identity, **ratings, timestamp=now(), document=merged))

    counts = [sa.func.count().filter(feedback.c[name].is_(value)) for name in ratings for value in (True, False)]
    up, down, fit, unfit = list(db.execute(sa.select(*counts).where(feedback.c.submission_id == submission_id)).one())
    propriety = {"propriety_total_count": fit + unfit, "propriety_score": fit / (fit + unfit) if fit + unfit else None}
    totals = FeedbackTotals(thumbs_up=up, thumbs_down=down, **propriety)
    db.execute(feedback_totals.update().filter_by(submission_id=submission_id).values(document=totals.model_dump()))


def thumbs_of(db: sa.Connection, submission_id: str) -> list[StoredFeedback]:
    """Not the gateway's, which have no conversation to show and count only in the totals."""
    is_listed = feedback.c.thumbs_up.is_not(None) & (feedback.c.sender != GATEWAY_SENDER)
    query = feedback.select().filter_by(submission_id=submission_id).where(is_listed)
    return [StoredFeedback.model_validate(dict(row)) for row in db.execute(query.order_by(feedback.c.id)).mappings()]
