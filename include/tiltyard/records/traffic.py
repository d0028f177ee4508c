"""What real users did with a model: their requests and their feedback."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise, product
from statistics import quantiles
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.records import submissions, transcripts
from tiltyard.records.tables import battles, chats, completions, daily_traffic, feedback, feedback_totals, insert
from tiltyard.submission.names import digest
from tiltyard.submission.runs import now
from tiltyard.submission.votes.feedback import Feedback, FeedbackTotals

USAGE_DAYS = 14
_RATINGS = ("thumbs_up", "appropriate")
_COUNTS = ("requests", "errors", "prompt_tokens", "completion_tokens", "checked", "stopped", "filtered")
MAX_CHATS_READ = 20_000
# Written out, as the database must see the value to choose the partial index.
WAS_STOPPED = chats.c.guard != sa.literal_column("'passed'")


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


def latest_seconds(submission_id: str, since: datetime, limit: int, **equal: str) -> sa.Select[Any]:
    """Of its latest requests. Null stands for one that failed."""
    query = sa.select(chats.c.seconds).filter_by(submission_id=submission_id, **equal).where(chats.c.timestamp >= since)
    return query.order_by(chats.c.timestamp.desc()).limit(limit)


def percentiles(values: list[float], *ranks: int) -> list[float | None]:
    cuts = quantiles(values * 2 if len(values) == 1 else values, n=100, method="inclusive") if values else None
    return [cuts[rank - 1] if cuts else None for rank in ranks]


def usage(db: sa.Connection, submission_id: str) -> Usage:
    since = now() - timedelta(days=USAGE_DAYS)
    latest = list(db.scalars(latest_seconds(submission_id, since, MAX_CHATS_READ)))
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
    oldest = db.scalar(recent.order_by(moment.desc()).offset(MAX_CHATS_READ - 1).limit(1)) or since
    counted = sa.select(sa.func.count()).select_from(chats).filter_by(submission_id=submission_id)
    midnights = (datetime.combine(since.date() + timedelta(days), time(), UTC) for days in range(USAGE_DAYS + 2))
    return {
        start.date(): count
        for start, end in pairwise(midnights)
        if (count := db.scalar(counted.where(moment >= max(start, oldest), moment < end)))
    }


def add_feedback(db: sa.Connection, submission_id: str, sender: str, given: Feedback, keep_texts: bool = True) -> None:
    """Store it, and bring the record's totals up to date. Thumbs and propriety may arrive one after the other."""
    submissions.get(db, submission_id)
    _locked_totals(db, submission_id)
    name = digest(given.conversation_id, length=32)
    identity = {"submission_id": submission_id, "sender": sender, "conversation_id": name}
    earlier: Mapping[Any, Any] = (
        db.execute(feedback.delete().filter_by(**identity).returning(feedback)).mappings().first() or {}
    )
    since, texts = transcripts.take(db, earlier.get("transcript_id"), name)
    texts |= given.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    row = identity | {rating: texts.get(rating, earlier.get(rating)) for rating in _RATINGS} | {"timestamp": now()}
    if keep_texts:
        # A later thumb does not prolong the life of messages that it does not send again.
        written = since if since and not given.messages else now()
        person = transcripts.person(texts.get("user_id") or sender)
        [row["transcript_id"]] = transcripts.add(db, [transcripts.Entry(name, person, written, texts)])
    db.execute(feedback.insert().values(row))
    count_feedback(db, submission_id, earlier, row)


def count_feedback(db: sa.Connection, submission_id: str, earlier: Mapping[Any, Any], later: Mapping[str, Any]) -> None:
    """In the record's totals, replace one conversation's earlier ratings with its later ones."""
    totals = _locked_totals(db, submission_id)
    fit = round((totals.propriety_score or 0) * totals.propriety_total_count)
    counts = totals.thumbs_up, totals.thumbs_down, fit, totals.propriety_total_count - fit
    up, down, fit, unfit = (
        count + (later.get(rating, earlier.get(rating)) is value) - (earlier.get(rating) is value)
        for count, (rating, value) in zip(counts, product(_RATINGS, (True, False)), strict=True)
    )
    propriety = {"propriety_total_count": fit + unfit, "propriety_score": fit / (fit + unfit) if fit + unfit else None}
    totals = FeedbackTotals(thumbs_up=up, thumbs_down=down, **propriety)
    db.execute(feedback_totals.update().filter_by(submission_id=submission_id).values(document=totals.model_dump()))


def _locked_totals(db: sa.Connection, submission_id: str) -> FeedbackTotals:
    """Until the commit, so that two who give feedback on one model count each other's."""
    first, document = (
        insert(db, feedback_totals).values(submission_id=submission_id, document={}),
        feedback_totals.c.document,
    )
    unchanged = first.on_conflict_do_update(index_elements=["submission_id"], set_={"document": document})
    return FeedbackTotals(**db.execute(unchanged.returning(document)).scalar_one())


def thumbs_of(db: sa.Connection, submission_id: str) -> Iterator[StoredFeedback]:
    """Not the gateway's, which are on its completions."""
    query = transcripts.select(feedback).filter_by(submission_id=submission_id).where(feedback.c.thumbs_up.is_not(None))
    for row in db.execute(query.order_by(feedback.c.id)):
        # Where the texts are gone, the conversation stands for its user.
        texts = transcripts.texts_of(row, name := row.conversation_id) or {"conversation_id": name, "user_id": name}
        document = Feedback(**texts | {rating: row._mapping[rating] for rating in _RATINGS})
        yield StoredFeedback(timestamp=row.timestamp, sender=row.sender, document=document)


class RolledUp(BaseModel, frozen=True):
    until: date
    requests: int
    errors: int
    prompt_tokens: int  # these two are of its replies through the gateway, the arena's aside
    completion_tokens: int
    checked: int  # by the guard
    stopped: int
    filtered: int  # those of the stopped for which the app got the safe text


def roll_up(db: sa.Connection, before: datetime, limit: int) -> int:
    """Replace old rows, `limit` of each table at most, with one for each model and day. Returns how many went."""

    def take(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> Sequence[sa.Row[Any]]:
        [key] = table.primary_key
        old = sa.select(key).where(table.c.timestamp < before, *conditions).limit(limit)
        return db.execute(table.delete().where(key.in_(old)).returning(table)).all()

    days: dict[tuple[str, date], Counter[str]] = defaultdict(Counter)
    for row in (old_chats := take(chats)):
        counts = days[row.submission_id, row.timestamp.date()]
        counts.update(requests=1, errors=int(row.seconds is None))
        if row.guard:
            counts.update(checked=1, stopped=int(row.guard != "passed"), filtered=int(row.guard == "filtered"))
    for row in (old_completions := take(completions)):
        if row.submission_id:
            tokens = {"prompt_tokens": row.prompt_tokens, "completion_tokens": row.completion_tokens}
            days[row.submission_id, row.timestamp.date()].update(tokens)
    for (submission_id, day), counts in sorted(days.items()):
        first = insert(db, daily_traffic).values(submission_id=submission_id, day=day, **counts)
        sums = {name: daily_traffic.c[name] + count for name, count in counts.items()}
        db.execute(first.on_conflict_do_update(index_elements=daily_traffic.primary_key, set_=sums))
    # A judged battle without a winner waits to be judged again. The cast keeps SQLite on the index of the unvoted.
    abandoned = take(battles, battles.c.winner.is_(None), sa.cast(battles.c.kind, sa.Text) == "human")
    return len(old_chats) + len(old_completions) + len(abandoned)


def rolled_up(db: sa.Connection, submission_id: str) -> RolledUp | None:
    sums = (sa.func.sum(daily_traffic.c[name]).label(name) for name in _COUNTS)
    query = sa.select(sa.func.max(daily_traffic.c.day).label("until"), *sums).filter_by(submission_id=submission_id)
    return RolledUp(**row._mapping) if (row := db.execute(query).one()).until else None
