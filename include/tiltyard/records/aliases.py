"""Aliases, and the history of their moves."""

import sqlalchemy as sa

from tiltyard.errors import InputError
from tiltyard.records.tables import alias_moves, aliases, upsert
from tiltyard.submission.aliases import Alias, HistoryLine, Move, replayed
from tiltyard.validation import unknown_name


def find(db: sa.Connection) -> dict[str, Alias]:
    rows = db.execute(aliases.select().order_by(aliases.c.alias))
    return {name: Alias.model_validate(document) for name, document in rows}


def locked(db: sa.Connection, name: str) -> Alias | None:
    """To change it. The gateway ends a bad canary without the write lock, so the row is locked as well."""
    db.execute(aliases.update().filter_by(alias=name).values(document=aliases.c.document))
    return find(db).get(name)


def save(db: sa.Connection, name: str, alias: Alias | None, move: Move) -> None:
    if alias:
        db.execute(upsert(db, aliases, {"alias": name, "document": alias.model_dump(mode="json")}))
    else:
        db.execute(aliases.delete().filter_by(alias=name))
    db.execute(alias_moves.insert().values(alias=name, document=move.model_dump(mode="json")))


def history(db: sa.Connection, name: str) -> list[HistoryLine]:
    documents = db.scalars(sa.select(alias_moves.c.document).filter_by(alias=name).order_by(alias_moves.c.id))
    return list(replayed(map(Move.model_validate, documents)))


def removed(db: sa.Connection) -> list[str]:
    """Their names, the latest removal first."""
    name = alias_moves.c.alias
    gone = sa.select(name).where(name.not_in(sa.select(aliases.c.alias))).group_by(name)
    return list(db.scalars(gone.order_by(sa.func.max(alias_moves.c.id).desc())))


def require_known(db: sa.Connection, name: str) -> None:
    """One that was removed is still known, as its chats stay."""
    if name not in (known := set(db.scalars(sa.select(alias_moves.c.alias).distinct()))):
        raise InputError(unknown_name("alias", name, known, only_if_alike=True))


def holds(db: sa.Connection) -> dict[str, str]:
    """The submissions that must stay live, each with a reason."""
    return {name: reason for alias in find(db).values() for name, reason in alias.holds.items()}
