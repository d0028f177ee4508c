"""Rolls back a canary whose errors or latency are clearly worse than those of the alias's model."""

import asyncio
import logging
import math
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from tiltyard.arena.wilson import wilson_interval
from tiltyard.records import aliases, history, notices, traffic
from tiltyard.records.database import Database
from tiltyard.records.notices import Notice
from tiltyard.submission.aliases import Alias, Move
from tiltyard.submission.runs import SYSTEM_USER

log = logging.getLogger(__name__)

CHECK_SECONDS = 3
_LATEST = 1000
_Z = 3  # stricter than 95%, as the question is asked again every few seconds
_LEAST_ERRORS, _MORE_ERRORS = 5, 0.02
_SLOWER_TIMES, _SLOWER_SECONDS = 1.5, 0.1


def fault(canary: list[float | None], main: list[float | None]) -> str | None:
    """Each list has a request's seconds, or None for one that failed."""
    errors, main_errors = canary.count(None), main.count(None)
    if errors >= _LEAST_ERRORS and main:
        at_least = wilson_interval(errors / len(canary), len(canary), _Z)[0]
        if at_least > wilson_interval(main_errors / len(main), len(main), _Z)[1] + _MORE_ERRORS:
            return f"it failed {errors} of {len(canary)} requests, against {main_errors} of {len(main)}"
    slow, usual = (sorted(each for each in side if each is not None) for side in (canary, main))
    at_least, at_most = _median_interval(slow)[0], _median_interval(usual)[1]
    if at_least > max(_SLOWER_TIMES * at_most, at_most + _SLOWER_SECONDS):
        return f"its median answer took {median(slow):.2f} s over {len(slow)} requests, against {median(usual):.2f} s"
    return None


def _median_interval(ordered: list[float]) -> tuple[float, float]:
    beyond = math.floor((len(ordered) - _Z * math.sqrt(len(ordered))) / 2)
    return (ordered[beyond - 1], ordered[-beyond]) if beyond > 0 else (0, math.inf)


def roll_back_bad_canaries(database: Database) -> None:
    with database.read() as db:
        found = [(alias, alias.canary) for alias in aliases.find(db).values() if alias.canary]
    for alias, canary in found:
        with database.read() as db:
            sides = [
                traffic.latest_seconds(db, name, canary.since, _LATEST, alias=alias.alias)
                for name in (canary.submission_id, alias.submission_id)
            ]
        if cause := fault(*sides):
            _roll_back(database, alias, canary.submission_id, cause)


def _roll_back(database: Database, seen: Alias, canary: str, cause: str) -> None:
    text = f"{canary} was rolled back as the canary of {seen.alias}: {cause}"
    with database.append() as db:
        if aliases.locked(db, seen.alias) != seen:  # an operator or another replica was first
            return
        move = Move(actor=SYSTEM_USER, action="rollback", submission_id=seen.submission_id, reason=text)
        aliases.save(db, seen.alias, seen.model_copy(update={"canary": None}), move)
        history.add_log(db, canary, "WARNING", text)
        notices.add(db, Notice(kind="rollback", text=text, submission_id=canary))
    log.warning("%s", text)


async def watch(database: Database) -> None:
    thread = ThreadPoolExecutor(1, "canaries")
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        try:
            await asyncio.wrap_future(thread.submit(roll_back_bad_canaries, database))
        except Exception as error:
            log.debug("the canaries were not checked: %s", error)  # the cache reports an outage
