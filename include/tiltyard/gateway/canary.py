"""Rolls back a canary that is clearly worse than the alias's model: in errors, latency, stopped replies or ratings."""

import asyncio
import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

import sqlalchemy as sa

from tiltyard.arena.wilson import wilson_interval
from tiltyard.gateway.engagement import INAPPROPRIATE, STOPPED, THUMBS_DOWN, Condition, Measure, by_user
from tiltyard.records import aliases, history, outbox, set_aside, traffic
from tiltyard.records.database import Database
from tiltyard.records.outbox import Notice
from tiltyard.records.tables import chats, completions, gateway_keys
from tiltyard.submission.aliases import Alias, Canary, Move
from tiltyard.submission.runs import SYSTEM_USER

log = logging.getLogger(__name__)

CHECK_SECONDS = 3
LATEST_MEASURED = 10_000
_LATEST_FOR_ERRORS = 1000
_Z = 3  # stricter than 95%, as the question is asked again every few seconds
_LEAST_ERRORS, _MORE_ERRORS = 5, 0.02
_SLOWER_TIMES, _SLOWER_SECONDS = 1.5, 0.1
_LEAST_USERS = 5
_REQUESTS = Measure(chats, sa.true(), chats.c.seconds.is_(None))


class Tally(NamedTuple):
    """One side's replies. Each user has their own share of bad ones, and counts once however much they chat."""

    users: int
    affected: int  # the users with a bad reply
    bad: int
    replies: int
    shares: float  # the sum of the users' shares
    squares: float  # and of their squares

    def interval(self) -> tuple[float, float]:
        """Of the average user's share. The less the users differ, the more of their replies count as independent."""
        share = self.shares / self.users
        if (most := share * (1 - share)) <= 0:
            return wilson_interval(share, self.users, _Z)
        # A few users may agree by chance, so the variance gets one more, who differs as much as any can.
        variance = (self.squares - self.shares * share + most) / (self.users + 1)
        return wilson_interval(share, min(round(self.users * most / variance), self.replies), _Z)

    def __str__(self) -> str:
        average = f"{self.shares / self.users:.1%} on average over {self.users:,} users"
        return f"{self.bad:,} of {self.replies:,} ({average})"


class Rule(NamedTuple):
    measure: Measure
    margin: float  # by which the canary's interval must lie above the other side's
    words: str

    def fault(self, canary: Tally, main: Tally) -> str | None:
        if canary.affected >= _LEAST_USERS and main.users and canary.interval()[0] > main.interval()[1] + self.margin:
            return f"{self.words} {canary}, against {main}"
        return None


RULES = {
    "stopped": Rule(STOPPED, 0.01, "of its checked replies, the guard stopped"),
    "appropriate": Rule(INAPPROPRIATE, 0.01, "of its rated replies, users called inappropriate"),
    "thumbs": Rule(THUMBS_DOWN, 0.02, "of its rated replies, users gave a thumb down to"),
}


def more_errors(canary: Sequence[float | None], main: Sequence[float | None]) -> str | None:
    """Each list has a request's seconds, or None for one that failed."""
    errors, main_errors = canary.count(None), main.count(None)
    if errors >= _LEAST_ERRORS and main:
        at_least = wilson_interval(errors / len(canary), len(canary), _Z)[0]
        if at_least > wilson_interval(main_errors / len(main), len(main), _Z)[1] + _MORE_ERRORS:
            return f"it failed {errors} of {len(canary)} requests, against {main_errors} of {len(main)}"
    return None


def slower(canary: Sequence[float | None], main: Sequence[float | None], who: str = "users") -> str | None:
    """Each has a user's mean seconds, or None for one who has none."""
    slow, usual = (sorted(each for each in side if each is not None) for side in (canary, main))
    at_least, at_most = _median_interval(slow)[0], _median_interval(usual)[1]
    if at_least > max(_SLOWER_TIMES * at_most, at_most + _SLOWER_SECONDS):
        return f"its median answer took {median(slow):.2f} s for {len(slow):,} {who}, against {median(usual):.2f} s"
    return None


def _median_interval(ordered: list[float]) -> tuple[float, float]:
    beyond = math.floor((len(ordered) - _Z * math.sqrt(len(ordered))) / 2)
    return (ordered[beyond - 1], ordered[-beyond]) if beyond > 0 else (0, math.inf)


def _faults(db: sa.Connection, alias: Alias, canary: Canary) -> Iterator[str | None]:
    sides, through = (canary.submission_id, alias.submission_id), {"alias": alias.alias}

    def latest(measure: Measure) -> list[Condition]:
        """Of one period. A wave of provocation, or a slow judge, would otherwise stay longer with the smaller side."""
        since = max(measure.start_of_latest(db, LATEST_MEASURED, side, canary.since, **through) for side in sides)
        return [measure.rows(side, since, **through) & set_aside.is_heard(db, completions.c.voter) for side in sides]

    requests = (traffic.latest_seconds(side, canary.since, _LATEST_FOR_ERRORS, **through) for side in sides)
    yield more_errors(*(list(db.scalars(query)) for query in requests))

    # A guarded reply also waits for the judge. A stopped one is not timed, as it was tried twice or cut short.
    # One that its client gave up on may have no verdict, and then its key tells.
    has_guard = completions.c.key_name.in_(sa.select(gateway_keys.c.name).where(gateway_keys.c.guard))
    has_no_verdict = chats.c.guard.is_(None)
    kinds = {
        "users": has_no_verdict & ~has_guard,
        "users behind the guard": (chats.c.guard == "passed") | (has_no_verdict & has_guard),
    }
    means = [sa.func.avg(chats.c.seconds).filter(kind) for kind in kinds.values()]
    new, old = (
        db.execute(by_user(db, _REQUESTS.with_users, rows, *means).select()).all() for rows in latest(_REQUESTS)
    )
    for place, who in enumerate(kinds):
        yield slower([user[place] for user in new], [user[place] for user in old], who)

    for rule in RULES.values():
        yield rule.fault(*(_tally(db, rule.measure, rows) for rows in latest(rule.measure)))


def _tally(db: sa.Connection, measure: Measure, rows: Condition) -> Tally:
    bad, replies = by_user(db, measure.with_users, rows, sa.func.count().filter(measure.is_bad), sa.func.count()).c
    share = sa.cast(bad, sa.Float) / replies
    counts = sa.func.count(), sa.func.count().filter(bad > 0), sa.func.sum(bad), sa.func.sum(replies)
    row = db.execute(sa.select(*counts, sa.func.sum(share), sa.func.sum(share * share))).one()
    return Tally._make([*(int(each or 0) for each in row[:4]), *(float(each or 0) for each in row[4:])])


def roll_back_bad_canaries(database: Database) -> None:
    with database.read() as db:
        found = [(alias, alias.canary) for alias in aliases.find(db).values() if alias.canary]
    for alias, canary in found:
        with database.read() as db:
            cause = next(filter(None, _faults(db, alias, canary)), None)
        if cause:
            _roll_back(database, alias, canary.submission_id, cause)


def _roll_back(database: Database, seen: Alias, canary: str, cause: str) -> None:
    text = f"{canary} was rolled back as the canary of {seen.alias}: {cause}"
    with database.append() as db:
        if aliases.locked(db, seen.alias) != seen:  # an operator or another replica was first
            return
        move = Move(actor=SYSTEM_USER, action="rollback", submission_id=seen.submission_id, reason=text)
        aliases.save(db, seen.alias, seen.model_copy(update={"canary": None}), move)
        history.add_log(db, canary, "WARNING", text)
        outbox.add(db, Notice(kind="rollback", text=text, submission_id=canary))
    log.warning("%s", text)


async def watch(database: Database) -> None:
    thread = ThreadPoolExecutor(1, "canaries")
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        try:
            await asyncio.wrap_future(thread.submit(roll_back_bad_canaries, database))
        except Exception as error:
            log.debug("the canaries were not checked: %s", error)  # the cache reports an outage
