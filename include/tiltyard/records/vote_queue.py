"""The battles of a comparison that wait for people's votes.

Each is an ordinary battle without a vote. Its voter is whoever was last handed it, and its timestamp says when. One
that has lost its texts, by a skip, by expiry or by `forget`, no longer waits.
"""

from collections.abc import Collection
from datetime import timedelta

import sqlalchemy as sa

from tiltyard.records import battles as stored_battles
from tiltyard.records import matches, transcripts
from tiltyard.records.matches import Match
from tiltyard.records.tables import battles
from tiltyard.records.tables import transcripts as transcripts_table
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle

LEASE = timedelta(minutes=5)

_UNVOTED = battles.c.winner.is_(None)
_WAITING = _UNVOTED & sa.exists().where(transcripts_table.c.id == battles.c.transcript_id)


def count_waiting(db: sa.Connection, among: Collection[Match]) -> int:
    return db.execute(sa.select(sa.func.count()).where(_of(among), _WAITING)).scalar_one()


def count_votes(db: sa.Connection, match: Match) -> int:
    return db.execute(sa.select(sa.func.count(battles.c.winner)).where(_of([match]))).scalar_one()


def hand_out(db: sa.Connection, among: Collection[Match], voter: str) -> Battle | None:
    """The one that this voter holds already, or else the oldest that nobody does."""
    is_theirs = battles.c.voter == voter
    is_free = is_theirs | battles.c.voter.is_(None) | (battles.c.timestamp < now() - LEASE)
    query = sa.select(battles.c.battle_id).where(_of(among), _WAITING, is_free)
    for battle_id in db.scalars(query.order_by(sa.case((is_theirs, 0), else_=1), battles.c.id)).all():
        taking = battles.update().filter_by(battle_id=battle_id).where(_UNVOTED, is_free)
        if db.execute(taking.values(voter=voter, timestamp=now())).rowcount:  # or another voter was quicker
            return stored_battles.get(db, battle_id)
    return None


def skip(db: sa.Connection, battle_id: str, voter: str) -> bool:
    """False unless the voter holds it. Its row stays, so that it counts against the budget and is not made again."""
    held = battles.update().filter_by(battle_id=battle_id, voter=voter).where(_UNVOTED, battles.c.run_key.is_not(None))
    if row := db.execute(held.values(voter=None).returning(battles.c.transcript_id)).first():
        transcripts.take(db, row.transcript_id, battle_id)
    return row is not None


def withdraw(db: sa.Connection, match: Match) -> None:
    if match.voting_ends:
        matches.update(db, match, voting_ends=None)
        left = battles.delete().where(_of([match]), _UNVOTED).returning(battles.c.transcript_id, battles.c.battle_id)
        for transcript_id, battle_id in db.execute(left).all():
            transcripts.take(db, transcript_id, battle_id)


def _of(among: Collection[Match]) -> sa.ColumnElement[bool]:
    return battles.c.run_key.in_([each.run_key for each in among])
