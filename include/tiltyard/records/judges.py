"""The versions of the learned judge, and the votes that each has trained on."""

from collections.abc import Sequence

import sqlalchemy as sa

from tiltyard.errors import InputError
from tiltyard.records.tables import battles, judge_versions
from tiltyard.submission.runs import now
from tiltyard.submission.votes.judge_names import LEARNED, is_learned
from tiltyard.submission.votes.learning import JudgeVersion
from tiltyard.validation import brief

NONE_ACCEPTED = "no learned judge has been accepted yet; `tiltyard judges train` trains one on people's votes"
_BATCH = 5_000


def add(db: sa.Connection, version: JudgeVersion, battle_ids: Sequence[str], file_pairs: Sequence[str]) -> None:
    """With what it trained on. One that is accepted is in use from now on."""
    row: dict[str, object] = {"name": version.name, "document": version.model_dump(mode="json", exclude={"in_use"})}
    row |= {"chosen_at": now(), "file_pairs": file_pairs} if version.accepted else {"file_pairs": []}
    number = db.execute(judge_versions.insert().values(row).returning(judge_versions.c.id)).scalar_one()
    if version.accepted:
        mark_taught(db, number, battle_ids)


def mark_taught(db: sa.Connection, number: int, battle_ids: Sequence[str]) -> None:
    """Unless an earlier version has trained on them."""
    for start in range(0, len(battle_ids), _BATCH):
        part = battles.c.battle_id.in_(battle_ids[start : start + _BATCH])
        db.execute(battles.update().where(part, battles.c.taught.is_(None)).values(taught=number))


def find(db: sa.Connection, **equal: str) -> list[JudgeVersion]:
    """Newest first, with those that were not accepted."""
    query = sa.select(judge_versions.c.document).filter_by(**equal).order_by(judge_versions.c.id.desc())
    current = in_use(db)
    return [JudgeVersion(**document, in_use=document["name"] == current) for document in db.scalars(query)]


def in_use(db: sa.Connection) -> str | None:
    chosen = judge_versions.c.chosen_at
    return db.scalar(sa.select(judge_versions.c.name).where(chosen.is_not(None)).order_by(chosen.desc()).limit(1))


def named(db: sa.Connection, name: str) -> JudgeVersion:
    """An accepted version. `learned` is the one in use."""
    if (exact := in_use(db) if name == LEARNED else name) is None:
        raise InputError(NONE_ACCEPTED)
    if not (found := find(db, name=exact) if is_learned(exact) else []):
        raise InputError(f"the learned judge has no version {brief(name)}; `tiltyard judges list` shows them")
    if not found[0].accepted:
        raise InputError(f"{name} was not accepted. {found[0].reasons[0]}")
    return found[0]


def use(db: sa.Connection, name: str) -> JudgeVersion:
    version = named(db, name)
    db.execute(judge_versions.update().filter_by(name=version.name).values(chosen_at=now()))
    return version.model_copy(update={"in_use": True})


def lineage(db: sa.Connection, judge: str | None) -> list[str | None]:
    """The judge, then its earlier versions, newest first. One that an operator went back from is not among them."""
    earlier: list[str | None] = []
    query = sa.select(judge_versions.c.name, judge_versions.c.chosen_at).where(judge_versions.c.chosen_at.is_not(None))
    last_choice = None
    for name, chosen_at in db.execute(query.order_by(judge_versions.c.id)).all():
        if name == judge:
            return [judge, *reversed(earlier)]
        if last_choice is None or chosen_at >= last_choice:
            earlier.append(name)
            last_choice = chosen_at
    return [judge]


def file_pairs(db: sa.Connection, name: str) -> list[str]:
    return db.execute(sa.select(judge_versions.c.file_pairs).filter_by(name=name)).scalar_one()


def learned_from_files(db: sa.Connection) -> list[tuple[int, set[str]]]:
    """The number of each version that did, oldest first, with its `file_pairs`."""
    query = sa.select(judge_versions.c.id, judge_versions.c.file_pairs).order_by(judge_versions.c.id)
    return [(number, set(pairs)) for number, pairs in db.execute(query) if pairs]


def untaught(db: sa.Connection, judge: str | None) -> sa.ColumnElement[bool]:
    """The battles that may vouch for a judge: those that neither it nor an earlier version has trained on."""
    if (number := db.scalar(sa.select(judge_versions.c.id).filter_by(name=judge))) is None:
        return sa.true()
    return battles.c.taught.is_(None) | (battles.c.taught > number)


def taught(db: sa.Connection, judge: str) -> set[str]:
    """The ids of the other battles."""
    return set(db.scalars(sa.select(battles.c.battle_id).where(~untaught(db, judge))))
