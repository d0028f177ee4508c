"""What is kept of people, and for how long."""

import logging
import time
from collections.abc import Callable
from datetime import datetime, timedelta

from pydantic import Field
from sqlalchemy import Connection

from tiltyard.errors import TiltyardError, TransientError
from tiltyard.pipeline.learning import run_files
from tiltyard.pipeline.platform import Platform
from tiltyard.records import datasets, features, traffic, transcripts
from tiltyard.records.gateway import erasure
from tiltyard.submission.runs import now
from tiltyard.validation import Strict

log = logging.getLogger(__name__)

READERS_WAIT_SECONDS = 60
_TRANSCRIPTS_A_PART, ROWS_A_PART = 100, 2_000


class AppUser(Strict):
    user: str = Field(min_length=1, max_length=200, description="As the app sent it, or a login or a voter's name.")


def forget(platform: Platform, named: AppUser) -> int:
    """Returns how many stored chats were theirs, once no file in the home has them."""
    with platform.db.append() as db:
        count = erasure.forget(db, named.user)
    with platform.db.write() as db:  # waits for a training that is saving features, which the erasure could not see
        features.drop_erased(db)
    try:
        run_files.withdraw_erased(platform)
    except TiltyardError as error:
        raise type(error)(
            f"the texts are gone from the records, but a running training may still have them, as {error}"
        ) from None
    finally:
        is_emptied = platform.db.empty_log(READERS_WAIT_SECONDS)
    if not is_emptied:
        raise TransientError(
            "the texts are gone from the records, but stay in the database's files while a backup or an export still "
            "reads them. Run this again when that has ended"
        )
    home = platform.settings.home
    if backups := [str(index.parent) for depth in (1, 2) for index in home.glob("*/" * depth + "backup.json")]:
        raise TiltyardError(
            "the texts are gone from the records, but a backup in the home may still hold them. Delete it or move it "
            f"out of the home: {', '.join(backups)}"
        )
    return count


def expire_texts(platform: Platform) -> None:
    _in_parts(platform, transcripts.expire, platform.settings.gateway_text_days, _TRANSCRIPTS_A_PART)
    with platform.db.append() as db:
        features.expire(db, now() - timedelta(days=platform.settings.gateway_text_days))
        erasure.drop_old(db)
        datasets.drop_undecidable_battles(db)
    if not platform.db.empty_log(seconds=5):
        log.warning("A backup or an export keeps old pages in the database's files; the next run clears them")
    run_files.withdraw_erased(platform)  # for a `forget` that could not


def roll_up_traffic(platform: Platform) -> None:
    _in_parts(platform, traffic.roll_up, max(platform.settings.gateway_text_days, traffic.USAGE_DAYS), ROWS_A_PART)


def _in_parts(platform: Platform, work: Callable[[Connection, datetime, int], int], days: float, size: int) -> None:
    """SQLite has one writer and no queue, so each part is short, and the others get as long again after it."""
    before, done = now() - timedelta(days=days), size
    while done >= size:
        started = time.monotonic()
        with platform.db.append() as db:
            done = work(db, before, size)
        time.sleep(time.monotonic() - started)
