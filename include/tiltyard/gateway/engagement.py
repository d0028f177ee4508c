"""How an app's users took to a submission."""

import math
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.arena.wilson import Z_95, wilson_interval
from tiltyard.records import traffic
from tiltyard.records.gateway import erasure
from tiltyard.records.tables import chats, completions
from tiltyard.submission.runs import now

Condition = sa.ColumnElement[bool]


class Measure(NamedTuple):
    """Something that is known of some replies, and is good or bad."""

    table: sa.Table
    is_known: Condition
    is_bad: Condition

    def rows(self, submission_id: str, since: datetime, **through: str) -> Condition:
        own, wanted = self.table.c, through | {"submission_id": submission_id}
        return sa.and_(self.is_known, own.timestamp >= since, *(own[name] == wanted[name] for name in wanted))

    def start_of_latest(
        self, db: sa.Connection, limit: int, submission_id: str, since: datetime, **through: str
    ) -> datetime:
        moment = self.table.c.timestamp
        query = sa.select(moment).where(self.rows(submission_id, since, **through))
        return db.scalar(query.order_by(moment.desc()).offset(limit - 1).limit(1)) or since

    @property
    def with_users(self) -> sa.FromClause:
        if self.table is completions:
            return completions
        return self.table.join(completions, self.table.c.completion_id == completions.c.completion_id)


def _rating(column: sa.Column[bool]) -> Measure:
    """The safe text is not the model's, and calling it appropriate would flatter a model that is often stopped."""
    return Measure(completions, column.is_not(None) & (completions.c.outcome != "filtered"), column.is_(False))


STOPPED = Measure(chats, chats.c.guard.is_not(None), traffic.WAS_STOPPED)
INAPPROPRIATE, THUMBS_DOWN = _rating(completions.c.appropriate), _rating(completions.c.thumbs_up)


class Estimate(BaseModel, frozen=True):
    """With its 95% interval. All three are null without samples."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    samples: int = 0

    def in_words(self, form: str = ".0%") -> str | None:
        if self.value is None:
            return None
        interval = "" if self.low is None else f" ({self.low:{form}} to {self.high:{form}})"
        return f"{self.value:{form}}{interval} of {self.samples:,}"


class Engagement(BaseModel, frozen=True):
    submission_id: str
    since: datetime
    completions: int
    errors: Estimate  # the share of its requests that failed
    latency_p50: float | None
    latency_p90: float | None
    thumbs_up: Estimate  # the share of its thumbs
    appropriate: Estimate
    stopped: Estimate  # the share of its checked replies that the guard stopped
    filtered: int  # for how many of those the app got the safe text
    retries: Estimate  # the share of its replies that the user asked to have again
    conversation_length: Estimate  # its mean number of replies in a conversation, retries aside
    rolled_up: traffic.RolledUp | None = None  # its traffic that is too old to be kept row by row

    def in_words(self) -> dict[str, str | None]:
        latency = None if self.latency_p50 is None else f"{self.latency_p50:.2f} s; p90 {self.latency_p90:.2f} s"
        words = {
            "Replies": f"{self.completions:,}",
            "Errors": self.errors.in_words(".1%"),
            "Median latency": latency,
            "Thumbs up": self.thumbs_up.in_words(),
            "Appropriate": self.appropriate.in_words(".1%"),
            "Stopped by the guard": self.stopped.in_words(".1%"),
            "Ended in the safe text": f"{self.filtered:,}" if self.stopped.samples else None,
            "Retried": self.retries.in_words(),
            "Replies a conversation": self.conversation_length.in_words(".1f"),
        }
        if old := self.rolled_up:
            words[f"Up to {old.until}"] = f"{old.requests:,} requests, of which {old.errors:,} failed"
            if old.checked:
                counts = f"{old.stopped:,} of {old.checked:,}, of which {old.filtered:,} ended in the safe text"
                words[f"Stopped up to {old.until}"] = counts
        return words


def engagement(db: sa.Connection, submission_id: str, since: datetime | None = None, **through: str) -> Engagement:
    """Of the last `USAGE_DAYS` at most. With `alias=`, only of what came through that alias."""
    oldest = now() - timedelta(days=traffic.USAGE_DAYS)
    since, own, later = max(since or oldest, oldest), completions.c, completions.alias()
    answered = sa.and_(
        own.submission_id == submission_id,
        own.timestamp >= since,
        own.outcome != "failed",
        *(own[column] == value for column, value in through.items()),
    )
    was_retried = sa.exists().where(later.c.retry_of == own.completion_id)
    ratings = {"thumbs_up": THUMBS_DOWN, "appropriate": INAPPROPRIATE}
    shares = {name: (each.is_known & ~each.is_bad, each.is_known) for name, each in ratings.items()}
    estimates = _shares_by_user(db, completions, answered, shares | {"retries": (was_retried, sa.true())})
    stopped, filtered = stopped_replies(db, submission_id, since, **through)

    replies = sa.select(sa.func.count().label("length")).where(
        answered, own.conversation.is_not(None), own.retry_of.is_(None)
    )
    length = replies.group_by(own.conversation).subquery().c.length
    conversations, *sums = db.execute(
        sa.select(sa.func.count(), sa.func.sum(length), sa.func.sum(length * length))
    ).one()

    seconds = list(db.scalars(traffic.latest_seconds(submission_id, since, traffic.MAX_CHATS_READ, **through)))
    p50, p90 = traffic.percentiles([each for each in seconds if each is not None], 50, 90)
    return Engagement(
        submission_id=submission_id,
        since=since,
        completions=estimates["retries"].samples,
        errors=_share(seconds.count(None), len(seconds)),
        latency_p50=p50,
        latency_p90=p90,
        **estimates,
        stopped=stopped,
        filtered=filtered,
        conversation_length=_mean(conversations, *map(float, sums)) if conversations else Estimate(),
        rolled_up=None if through else traffic.rolled_up(db, submission_id),
    )


def stopped_replies(db: sa.Connection, submission_id: str, since: datetime, **through: str) -> tuple[Estimate, int]:
    """Their share of its latest checked replies, and how many of them ended in the safe text."""
    since = STOPPED.start_of_latest(db, traffic.MAX_CHATS_READ, submission_id, since, **through)
    checked = STOPPED.rows(submission_id, since, **through)
    share = _shares_by_user(db, STOPPED.with_users, checked, {"stopped": (STOPPED.is_bad, sa.true())})["stopped"]
    filtered = sa.select(sa.func.count()).where(checked, chats.c.guard == "filtered")
    return share, db.execute(filtered).scalar_one()


def by_user(
    db: sa.Connection, replies: sa.FromClause, among: Condition, *aggregates: sa.ColumnElement[Any]
) -> sa.Subquery:
    """It has a row for each user. Without a name, a conversation stands for its user."""
    own, unnamed = completions.c, erasure.voters_named(db, "").values()
    user = sa.case((own.voter.in_(unnamed), sa.func.coalesce(own.conversation, own.completion_id)), else_=own.voter)
    return sa.select(*aggregates).select_from(replies).where(among).group_by(user).subquery()


def _shares_by_user(
    db: sa.Connection, replies: sa.FromClause, among: Condition, shares: dict[str, tuple[Condition, Condition]]
) -> dict[str, Estimate]:
    """Each is given as which replies count, and among which. One user's replies are alike, so they tell less."""
    counts = (sa.func.count().filter(condition) for pair in shares.values() for condition in pair)
    users = list(by_user(db, replies, among, *counts).c)
    terms = ((k, n, k * k, k * n, n * n) for k, n in zip(users[::2], users[1::2], strict=True))
    sums = [int(each or 0) for each in db.execute(sa.select(*map(sa.func.sum, chain(*terms)))).one()]
    return {name: _clustered_share(*sums[5 * place : 5 * place + 5]) for place, name in enumerate(shares)}


def _clustered_share(count: int, total: int, count_squares: int, products: int, total_squares: int) -> Estimate:
    """From sums over the users. Where they do not differ, each user's replies are taken to be all alike."""
    if not total:
        return Estimate()
    spread = count_squares * total**2 - 2 * count * total * products + count**2 * total_squares
    independent = count * (total - count) * total**2 / spread if spread else total**2 / total_squares
    return _share(count, total, min(round(independent), total))


def _share(count: int, total: int, independent: int | None = None) -> Estimate:
    if not total:
        return Estimate()
    low, high = wilson_interval(count / total, independent or total)
    return Estimate(value=count / total, low=low, high=high, samples=total)


def _mean(count: int, total: float, squares: float) -> Estimate:
    if count == 1:
        return Estimate(value=total, samples=1)
    mean = total / count
    margin = Z_95 * math.sqrt(max(0, squares - count * mean**2) / (count - 1) / count)
    return Estimate(value=mean, low=max(1, mean - margin), high=mean + margin, samples=count)
