"""An outbox. A notice is stored in the transaction that causes it, so that a notifier's outage does not lose it."""

from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.records.tables import notices


class Notice(BaseModel, frozen=True):
    kind: Literal["failure", "deactivation", "rollback", "expiry"]
    text: str
    submission_id: str | None = None
    developer_uid: str | None = None


def add(db: sa.Connection, notice: Notice) -> None:
    db.execute(notices.insert().values(document=notice.model_dump()))


def take_oldest(db: sa.Connection) -> Notice | None:
    if (row := db.execute(notices.select().order_by(notices.c.id).limit(1)).first()) is None:
        return None
    db.execute(notices.delete().filter_by(id=row.id))
    return Notice.model_validate(row.document)
