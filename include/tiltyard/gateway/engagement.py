"""How an app's users took to a submission."""

import math
from datetime import datetime, timedelta
from itertools import chain

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.arena.wilson import Z_95, wilson_interval
from tiltyard.records import traffic
from tiltyard.records.gateway import erasure
from tiltyard.records.tables import completions
from tiltyard.submission.runs import now

Condition = sa.ColumnElement[bool]

_LATEST_TIMED = 20_000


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
            "Appropriate": self.appropriate.in_words(),
            "Retried": self.retries.in_words(),
            "Replies a conversation": self.conversation_length.in_words(".1f"),
        }
        if old := self.rolled_up:
            words[f"Up to {old.until}"] = f"{old.requests:,} requests, of which {old.errors:,} failed"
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
    shares = {name: (own[name].is_(True), own[name].is_not(None)) for name in ("thumbs_up", "appropriate")}
    estimates = _shares_by_user(db, answered, shares | {"retries": (was_retried, sa.true())})

    replies = sa.select(sa.func.count().label("length")).where(
        answered, own.conversation.is_not(None), own.retry_of.is_(None)
    )
    length = replies.group_by(own.conversation).subquery().c.length
    conversations, *sums = db.execute(
        sa.select(sa.func.count(), sa.func.sum(length), sa.func.sum(length * length))
    ).one()

    seconds = traffic.latest_seconds(db, submission_id, since, _LATEST_TIMED, **through)
    p50, p90 = traffic.percentiles([each for each in seconds if each is not None], 50, 90)
    return Engagement(
        submission_id=submission_id,
        since=since,
        completions=estimates["retries"].samples,
        errors=_share(seconds.count(None), len(seconds)),
        latency_p50=p50,
        latency_p90=p90,
        **estimates,
        conversation_length=_mean(conversations, *map(float, sums)) if conversations else Estimate(),
        rolled_up=None if through else traffic.rolled_up(db, submission_id),
    )


def _shares_by_user(
    db: sa.Connection, answered: Condition, shares: dict[str, tuple[Condition, Condition]]
) -> dict[str, Estimate]:
    """Each is given as which replies count, and among which. One user's replies are alike, so they tell less."""
    own, unnamed = completions.c, erasure.voters_named(db, "").values()
    user = sa.case((own.voter.in_(unnamed), sa.func.coalesce(own.conversation, own.completion_id)), else_=own.voter)
    counts = (sa.func.count().filter(condition) for pair in shares.values() for condition in pair)
    users = list(sa.select(*counts).select_from(completions).where(answered).group_by(user).subquery().c)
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
