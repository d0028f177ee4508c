"""Erases a person's name and words. Their chats, battles and votes stay counted."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from tiltyard.records import datasets, features, transcripts
from tiltyard.records.gateway import keys
from tiltyard.records.tables import battles, completions, erasures, installation, set_aside, submissions, upsert
from tiltyard.submission.names import digest
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import user_in

_LONGEST_UNWRITTEN = timedelta(days=7)


def voter(installation_id: str, key_name: str, user: str | None) -> str:
    """What stands for a user outside the texts. All of a key's unnamed users are one voter."""
    salt = installation_id.partition("_")[0]  # the part that a restore keeps
    return f"{key_name}/{digest(salt, key_name, user or '', length=20)}"


def nobody(known_as: str, erased: datetime) -> str:
    """A forgotten user's votes still count as one voter's, whom no name leads to. The key stays."""
    return f"{known_as.removesuffix(user_in(known_as))}forgotten-{digest(str(erased.timestamp()))}"


def voters_named(db: sa.Connection, user: str) -> dict[str, str]:
    """By key."""
    installation_id = db.execute(sa.select(installation.c.id)).scalar_one()
    return {key.name: voter(installation_id, key.name, user) for key in keys.find(db)}


def forget(db: sa.Connection, user: str) -> int:
    """Under every key, and as a user of the console or the API. Returns how many stored chats were theirs."""
    voters, person = voters_named(db, user), transcripts.person(user)
    keys.lock(db, list(voters))
    erased = now()
    return sum(erase(db, known_as, erased) for known_as in (*voters.values(), person))


def erase(db: sa.Connection, known_as: str, erased: datetime) -> int:
    """One voter of the gateway, or one `transcripts.person`."""
    db.execute(upsert(db, erasures, {"voter": known_as, "timestamp": erased}))
    entries = transcripts.forget(db, known_as)
    features.drop_erased(db)
    is_of_a_key = "/" in known_as
    for name in [known_as] if is_of_a_key else _voters_of(db, known_as):
        unnamed = nobody(name, erased)
        db.execute(battles.update().filter_by(kind="human", voter=name).values(voter=unnamed))
        db.execute(set_aside.update().filter_by(kind="voter", name=name).values(name=unnamed))
    if not is_of_a_key:
        return entries
    datasets.drop_undecidable_battles(db)
    theirs = completions.update().filter_by(voter=known_as)
    return db.execute(theirs.values(voter=nobody(known_as, erased), conversation=None)).rowcount


def _voters_of(db: sa.Connection, person: str) -> list[str]:
    """A submitter's name stays, or their votes on their own models would begin to count."""
    voters = sa.select(battles.c.voter).filter_by(kind="human").distinct()
    others = set(db.scalars(voters)) - set(db.scalars(sa.select(submissions.c.developer_uid).distinct()))
    return [name for name in others if name and transcripts.person(user_in(name)) == person]


def recent(db: sa.Connection) -> dict[str, datetime]:
    return dict(db.execute(erasures.select()).all())


def drop_old(db: sa.Connection) -> None:
    db.execute(erasures.delete().where(erasures.c.timestamp < now() - _LONGEST_UNWRITTEN))
