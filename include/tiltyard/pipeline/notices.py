"""Telling people of failures and deactivations."""

import logging
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from sqlalchemy import Connection

from tiltyard.pipeline.platform import Platform
from tiltyard.records import outbox
from tiltyard.records.outbox import Notice
from tiltyard.settings import Settings
from tiltyard.submission.record import Record

log = logging.getLogger(__name__)


def announce(db: Connection, record: Record, what: str, *, is_failure: bool) -> None:
    notice = Notice(
        kind="failure" if is_failure else "deactivation",
        text=f"{record.submission_id} {what}",
        submission_id=record.submission_id,
        developer_uid=record.developer_uid,
    )
    outbox.add(db, notice)


def build_notifier(settings: Settings) -> Callable[[dict[str, Any]], None]:
    """It gets a copy of its arguments, so that rendering their templates leaves the settings as they were."""
    return resolve_name(settings.notifier)(**settings.model_copy(deep=True).notifier_arguments)


def deliver(platform: Platform, send: Callable[[Notice], None]) -> bool:
    """Says whether all were sent. No two tasks send the same one, and a task that is killed loses none."""
    while True:
        with platform.db.write() as db:
            notice = outbox.take_notice(db)
        if notice is None:
            return True
        try:
            send(notice)
        except Exception as error:
            with platform.db.write() as db:
                outbox.remove(db, notice)
                outbox.add(db, notice)  # last, so that one which is always refused holds up no others
            # Without its message, which may quote a webhook's secret address.
            log.warning("The notifier failed with %s; the notice is kept for the next try", type(error).__name__)
            return False
        with platform.db.write() as db:
            outbox.remove(db, notice)
