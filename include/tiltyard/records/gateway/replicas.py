"""What each gateway process has stored, so that another knows whether a missing completion may still come."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from tiltyard.records.tables import UtcTime, gateway_replicas, upsert
from tiltyard.submission.runs import now

_KEPT = timedelta(days=1)


def report(db: sa.Connection, replica_id: str, stored_until: datetime) -> None:
    """It is alive, and it will store no more of the completions that it began before `stored_until`."""
    row = {"replica_id": replica_id, "seen_at": sa.func.now(), "stored_until": stored_until}
    db.execute(gateway_replicas.delete().where(gateway_replicas.c.seen_at < now() - _KEPT))
    db.execute(upsert(db, gateway_replicas, row))


def advance_tally(db: sa.Connection, replica_id: str, number: int) -> bool:
    """After `report`. False if that tally is stored already, as when the answer to a commit was lost."""
    earlier = gateway_replicas.update().filter_by(replica_id=replica_id).where(gateway_replicas.c.last_tally < number)
    return bool(db.execute(earlier.values(last_tally=number)).rowcount)


def stored_until(db: sa.Connection, replica_id: str, seen_within: float) -> datetime | None:
    """None unless it has reported within so many seconds."""
    query = sa.select(gateway_replicas, sa.func.now(type_=UtcTime).label("now")).filter_by(replica_id=replica_id)
    row = db.execute(query).first()
    return row.stored_until if row and (row.now - row.seen_at).total_seconds() <= seen_within else None
