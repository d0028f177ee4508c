"""Blanks the names and words of an app's users. Their chats, battles and votes stay counted."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from tiltyard.records.gateway import keys
from tiltyard.records.tables import battles, completions, erasures, installation, set_aside, upsert
from tiltyard.submission.names import digest
from tiltyard.submission.runs import now

_LONGEST_UNWRITTEN = timedelta(days=7)


def voter(installation_id: str, key_name: str, user: str | None) -> str:
    """What stands for a user outside the texts. All of a key's unnamed users are one voter."""
    return f"{key_name}/{digest(installation_id, key_name, user or '', length=20)}"


def nobody(key_name: str, erased: datetime) -> str:
    """A forgotten user's votes still count as one voter's, whom no name leads to."""
    return f"{key_name}/forgotten-{digest(str(erased.timestamp()))}"


def voters_named(db: sa.Connection, user: str) -> dict[str, str]:
    """By key."""
    installation_id = db.execute(sa.select(installation.c.id)).scalar_one()
    return {key.name: voter(installation_id, key.name, user) for key in keys.find(db)}


def forget(db: sa.Connection, user: str) -> int:
    """Under every key. Returns how many stored chats were theirs."""
    voters, count = voters_named(db, user), 0
    keys.lock(db, list(voters))
    erased = now()
    for key_name, known_as in voters.items():
        db.execute(upsert(db, erasures, {"voter": known_as, "timestamp": erased}))
        blank = {"texts": None, "voter": nobody(key_name, erased)}
        count += db.execute(completions.update().filter_by(voter=known_as).values(conversation=None, **blank)).rowcount
        db.execute(battles.update().filter_by(key_name=key_name, voter=known_as).values(blank))
        db.execute(set_aside.update().filter_by(kind="voter", name=known_as).values(name=blank["voter"]))
    return count


def recent(db: sa.Connection) -> dict[str, datetime]:
    return dict(db.execute(erasures.select()).all())


def expire(db: sa.Connection, kept: timedelta) -> None:
    for table in (completions, battles):
        old = table.c.key_name.is_not(None), table.c.texts.is_not(None), table.c.timestamp < now() - kept
        db.execute(table.update().where(*old).values(texts=None))
    db.execute(erasures.delete().where(erasures.c.timestamp < now() - _LONGEST_UNWRITTEN))
