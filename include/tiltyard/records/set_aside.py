"""Voters and keys whose votes count for nothing. The votes themselves stay, so that this can be undone."""

from datetime import datetime
from typing import Literal, Self

import sqlalchemy as sa
from pydantic import BaseModel, Field, model_validator

from tiltyard.errors import InputError
from tiltyard.records.gateway import erasure, keys
from tiltyard.records.tables import battles, completions, feedback, insert, set_aside
from tiltyard.submission.runs import now
from tiltyard.validation import Strict, brief


class Whose(Strict):
    voter: str | None = Field(
        None, pattern=r"^[^\x00]{1,500}$", description="As an export shows it. An app's is `KEY/USER`."
    )
    key: str | None = Field(None, max_length=200)

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if (self.voter is None) == (self.key is None):
            raise ValueError("give either a voter or a key")
        return self


class SetAside(BaseModel, frozen=True):
    kind: Literal["voter", "key"]
    name: str  # of an app's user, the digest that stands for them
    actor: str
    timestamp: datetime
    votes: int


def add(db: sa.Connection, whose: Whose, actor: str) -> None:
    for row in _rows(db, whose):
        db.execute(insert(db, set_aside).values(**row, actor=actor, timestamp=now()).on_conflict_do_nothing())


def remove(db: sa.Connection, whose: Whose) -> None:
    for row in _rows(db, whose):
        db.execute(set_aside.delete().filter_by(**row))


def find(db: sa.Connection) -> list[SetAside]:
    def votes(kind: str, name: str) -> int:
        return db.execute(sa.select(sa.func.count(battles.c.winner)).where(_cast_by(kind, name))).scalar_one()

    rows = db.execute(set_aside.select().order_by(set_aside.c.timestamp)).mappings().all()
    return [SetAside(**row, votes=votes(row["kind"], row["name"])) for row in rows]


def names(db: sa.Connection) -> list[tuple[str, str]]:
    """Each with its kind first."""
    return sorted((kind, name) for kind, name in db.execute(sa.select(set_aside.c.kind, set_aside.c.name)))


def counted(db: sa.Connection) -> sa.ColumnElement[bool]:
    """The battles that have a vote which is not set aside."""
    aside = [_cast_by(*row) for row in names(db)]
    is_voted = battles.c.winner.is_not(None)
    return is_voted & (battles.c.voter.is_(None) | ~sa.or_(*aside)) if aside else is_voted


def is_heard(db: sa.Connection, voter: sa.Column[str]) -> sa.ColumnElement[bool]:
    """For retries and thumbs, which always have a voter."""
    return ~sa.or_(sa.false(), *(_names(voter, *row) for row in names(db)))


def _cast_by(kind: str, name: str) -> sa.ColumnElement[bool]:
    return (battles.c.kind == "human") & _names(battles.c.voter, kind, name)


def _names(voter: sa.Column[str], kind: str, name: str) -> sa.ColumnElement[bool]:
    return voter == name if kind == "voter" else sa.func.substr(voter, 1, len(name) + 1) == f"{name}/"


def _is_known(db: sa.Connection, voter: str) -> bool:
    places = (_cast_by("voter", voter), completions.c.voter == voter, feedback.c.sender == voter)
    return any(db.scalar(sa.select(sa.exists().where(place))) for place in places)


def _rows(db: sa.Connection, whose: Whose) -> list[dict[str, str]]:
    if whose.voter is None:
        return [{"kind": "key", "name": keys.get(db, str(whose.key)).name}]
    key_name, _, user = whose.voter.partition("/")
    spellings = filter(None, [whose.voter, erasure.voters_named(db, user).get(key_name)])
    if not (known := [name for name in spellings if _is_known(db, name)]):
        raise InputError(
            f"no battle, chat or thumb has the voter {brief(whose.voter)}; "
            "`tiltyard battles export --whole` shows the voters"
        )
    return [{"kind": "voter", "name": name} for name in known]
