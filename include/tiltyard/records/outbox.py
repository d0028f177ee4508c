"""An outbox of notices for people and events for Airflow's assets.

Each is stored in the transaction that causes it, so that neither an outage nor a killed task loses it.
"""

from collections.abc import Collection
from datetime import timedelta
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from tiltyard.records.tables import notices
from tiltyard.submission.runs import now

_SENDING_TIME = timedelta(minutes=10)  # after which its sender is taken to have been killed
_ASSET = notices.c.document["asset"].as_string()

Occasion = Literal["deployed", "scored", "compared", "promoted", "deactivated"]


class _Entry(BaseModel, frozen=True):
    id: int | None = Field(None, exclude=True)  # once it is stored


class Notice(_Entry, frozen=True):
    kind: Literal["failure", "deactivation", "rollback", "expiry"]
    text: str
    submission_id: str | None = None
    developer_uid: str | None = None


class AssetEvent(_Entry, frozen=True):
    asset: str
    extra: dict[str, Any]


def add(db: sa.Connection, entry: _Entry) -> None:
    db.execute(notices.insert().values(document=entry.model_dump(mode="json")))


def add_event(db: sa.Connection, occasion: Occasion, submission_id: str, **details: object) -> None:
    extra = {"submission_id": submission_id, **details, "timestamp": now()}
    add(db, AssetEvent(asset=f"tiltyard_{occasion}", extra=extra))


def take_notice(db: sa.Connection) -> Notice | None:
    return next((Notice(**taken) for taken in _take(db, _ASSET.is_(None), limit=1)), None)


def take_events(db: sa.Connection, assets: Collection[str]) -> list[AssetEvent]:
    return [AssetEvent(**taken) for taken in _take(db, _ASSET.in_(list(assets)))]


def remove(db: sa.Connection, *entries: _Entry) -> None:
    db.execute(notices.delete().where(notices.c.id.in_([entry.id for entry in entries])))


def _take(db: sa.Connection, wanted: sa.ColumnElement[bool], limit: int | None = None) -> list[dict[str, Any]]:
    """Oldest first. They are kept from other senders for a while, and stay until they are removed."""
    taken_at = sa.func.coalesce(notices.c.document["taken_at"].as_float(), 0)
    free = notices.select().where(wanted, taken_at < (now() - _SENDING_TIME).timestamp())
    rows = db.execute(free.order_by(notices.c.id).limit(limit)).all()
    for row in rows:
        db.execute(
            notices.update().filter_by(id=row.id).values(document=row.document | {"taken_at": now().timestamp()})
        )
    return [row.document | {"id": row.id} for row in rows]
