"""What is kept of an app's users, and for how long."""

from datetime import timedelta

from pydantic import Field

from tiltyard.pipeline.platform import Platform
from tiltyard.records.gateway import erasure
from tiltyard.validation import Strict


class AppUser(Strict):
    user: str = Field(min_length=1, max_length=200, description="As the app sent it.")


def forget(platform: Platform, named: AppUser) -> int:
    """Returns how many stored chats were theirs."""
    with platform.db.append() as db:
        count = erasure.forget(db, named.user)
    if platform.db.is_sqlite:
        with platform.db.read() as db:
            db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")  # the log has the pages as they were
    return count


def expire_texts(platform: Platform) -> None:
    with platform.db.append() as db:
        erasure.expire(db, timedelta(days=platform.settings.gateway_text_days))
