"""An outbox. A notice is stored in the transaction that causes it, so that a notifier's outage does not lose it."""

from datetime import timedelta
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from tiltyard.records.tables import notices
from tiltyard.submission.runs import now

_SENDING_TIME = timedelta(minutes=10)  # after which its sender is taken to have been killed


class Notice(BaseModel, frozen=True):
    kind: Literal["failure", "deactivation", "rollback", "expiry"]
    text: str
    submission_id: str | None = None
    developer_uid: str | None = None
    id: int | None = Field(None, exclude=True)  # once it is stored


def add(db: sa.Connection, notice: Notice) -> None:
    db.execute(notices.insert().values(document=notice.model_dump()))


def take_oldest(db: sa.Connection) -> Notice | None:
    """It is kept from other senders for a while, and stays until it is removed."""
    taken_at = sa.func.coalesce(notices.c.document["taken_at"].as_float(), 0)
    free = notices.select().where(taken_at < (now() - _SENDING_TIME).timestamp())
    if (row := db.execute(free.order_by(notices.c.id).limit(1)).first()) is None:
        return None
    db.execute(notices.update().filter_by(id=row.id).values(document=row.document | {"taken_at": now().timestamp()}))
    return Notice(**row.document, id=row.id)


def remove(db: sa.Connection, notice: Notice) -> None:
    db.execute(notices.delete().filter_by(id=notice.id))
