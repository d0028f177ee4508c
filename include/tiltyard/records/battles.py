"""Battles and their votes. One that has its vote is never deleted."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, time
from itertools import islice
from typing import Any, Literal

import sqlalchemy as sa

from tiltyard.errors import InputError
from tiltyard.records import datasets, set_aside, transcripts
from tiltyard.records.gateway import keys
from tiltyard.records.tables import STYLE, battles, insert
from tiltyard.submission.chat import read_conversation
from tiltyard.submission.datasets import TrafficConversation, is_traffic
from tiltyard.submission.runs import RunRef, now
from tiltyard.submission.votes.battle import TEXTS, Battle, VoteKind, Winner, user_in
from tiltyard.submission.votes.style import style_difference
from tiltyard.validation import brief

Outcome = Literal["won", "lost", "tie"]

_BATCH = 5_000
_VOTED = battles.c.winner.is_not(None)
_WITH_TEXTS = transcripts.select(battles)
_LATEST_FIRST = battles.c.timestamp.desc(), battles.c.id.desc()  # old votes may be imported after newer ones

_FORGOTTEN = re.compile(r"(.*/)?forgotten-[0-9a-f]+")  # as `erasure.nobody` names a voter
_OUTCOME = battles.c.left_id.label("left"), battles.c.right_id.label("right"), battles.c.winner, battles.c.kind


class UnknownBattle(InputError):
    pass


class AlreadyVoted(InputError):
    pass


def add(db: sa.Connection, new: Iterable[Battle], run: RunRef | None = None) -> int:
    """Store those whose ids are not there yet, and return how many that was."""
    unless_stored = insert(db, battles).on_conflict_do_nothing().returning(battles.c.id)
    rest, added = iter(new), 0
    while batch := list(islice(rest, _BATCH)):
        kept = _keep_peoples_texts(db, batch, run)
        rows = [_row(each, run) | {"transcript_id": kept.get(each.battle_id)} for each in batch]
        added += len(db.execute(unless_stored, rows).all())
        if any(each.is_from_traffic and each.battle_id not in kept for each in batch):
            datasets.drop_undecidable_battles(db)
    return added


def get(db: sa.Connection, battle_id: str) -> Battle:
    row = db.execute(_WITH_TEXTS.filter_by(battle_id=battle_id)).first() if battle_id.isprintable() else None
    if row is None:
        raise UnknownBattle(f"there is no battle {brief(battle_id)}")
    return _battle(row)


def vote(db: sa.Connection, battle_id: str, winner: Winner) -> Battle:
    battle = get(db, battle_id)
    if not db.execute(battles.update().filter_by(battle_id=battle_id, winner=None).values(winner=winner)).rowcount:
        raise AlreadyVoted(f"battle {battle_id} already has its vote")
    return battle.model_copy(update={"winner": winner})


def voted(
    db: sa.Connection, *, submission_id: str | None = None, kind: VoteKind | None = None, with_set_aside: bool = True
) -> Iterator[Battle]:
    """Oldest first, and read as they are asked for."""
    query = _WITH_TEXTS.where(_VOTED if with_set_aside else set_aside.counted(db)).order_by(battles.c.id)
    if submission_id:
        query = query.where((battles.c.left_id == submission_id) | (battles.c.right_id == submission_id))
    if kind:
        query = query.filter_by(kind=kind)
    return map(_battle, db.execute(query.execution_options(yield_per=_BATCH)))


def counts(db: sa.Connection, by: str, *conditions: sa.ColumnElement[bool]) -> Iterator[Any]:
    """For each value of the column `by`, left model and right model: the left's wins, the right's wins and the ties.

    The rows are read in small parts. Holding them all would keep Python's garbage collector busy for seconds.
    """
    outcomes = (sa.func.count().filter(battles.c.winner == winner) for winner in ("left", "right", "tie"))
    groups = battles.c[by], battles.c.left_id, battles.c.right_id
    query = sa.select(*groups, *outcomes).where(*conditions).group_by(*groups)
    return iter(db.execute(query.execution_options(yield_per=500)))


def counts_by_voter(db: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Iterator[Any]:
    """Of people's votes that are not set aside."""
    return counts(db, "voter", battles.c.kind == "human", set_aside.counted(db), *conditions)


def among(members: list[str], **equal: str | None) -> sa.ColumnElement[bool]:
    """The casts keep SQLite on the members' index. It would otherwise read every battle of the kind."""
    sides = (side.in_(members) for side in (battles.c.left_id, battles.c.right_id))
    return sa.and_(*sides, *(sa.cast(battles.c[name], sa.Text) == value for name, value in equal.items()))


def between(db: sa.Connection, one: str, other: str, limit: int | None = None, **equal: Any) -> list[Battle]:
    """Their counted battles with each other, newest first."""
    query = _WITH_TEXTS.where(set_aside.counted(db), among([one, other], **equal))
    return list(map(_battle, db.execute(query.order_by(*_LATEST_FIRST).limit(limit))))


def latest(
    db: sa.Connection,
    limit: int,
    *conditions: sa.ColumnElement[bool],
    before: int | None = None,
    submission_id: str | None = None,
    against: str | None = None,
    outcome: Outcome | None = None,
) -> dict[int, Battle]:
    """Counted battles by their numbers, the latest date first. `before` is the number of one that was shown.

    `against` and `outcome` are as seen from the submission.
    """
    query = sa.select(battles.c.id).where(set_aside.counted(db), *conditions).order_by(*_LATEST_FIRST).limit(limit)
    if before is not None:
        shown = battles.alias()
        moment = sa.select(shown.c.timestamp).filter_by(id=before).scalar_subquery()
        query = query.where(battles.c.timestamp <= moment, (battles.c.timestamp < moment) | (battles.c.id < before))
    if submission_id:
        sides = []
        for own, other in (("left", "right"), ("right", "left")):
            winner = outcome and {"won": own, "lost": other, "tie": "tie"}[outcome]
            equal = {f"{own}_id": submission_id, f"{other}_id": against, "winner": winner}
            sides.append(sa.and_(*(battles.c[name] == value for name, value in equal.items() if value)))
        query = query.where(sa.or_(*sides))
    # The numbers are sorted first, so that only the texts of one page are read.
    rows = db.execute(_WITH_TEXTS.where(battles.c.id.in_(db.scalars(query).all())).order_by(*_LATEST_FIRST))
    return {row.id: _battle(row) for row in rows}


def of_kind(kind: VoteKind) -> sa.ColumnElement[bool]:
    """The cast keeps SQLite on the index of dates. It would otherwise sort every battle of the kind."""
    return sa.cast(battles.c.kind, sa.Text) == kind


def up_to(day: date) -> sa.ColumnElement[bool]:
    return battles.c.timestamp <= datetime.combine(day, time.max, UTC)


def with_texts(*, of_people: bool) -> sa.ColumnElement[bool]:
    """Those whose texts are still kept. With `of_people`, also those whose texts only operators may read."""
    is_plain = battles.c.texts.is_not(None)
    return is_plain | transcripts.is_kept(battles) if of_people else is_plain


def count_votes(db: sa.Connection, kind: VoteKind, since: datetime | None = None) -> int:
    recent = sa.true() if since is None else battles.c.timestamp >= since
    return db.execute(sa.select(sa.func.count()).where(battles.c.kind == kind, _VOTED, recent)).scalar_one()


def version_of_votes(db: sa.Connection) -> tuple[int, list[tuple[str, str]]]:
    """Changes whenever the votes that count do. All less the unvoted is far quicker to count than the voted."""
    every = sa.select(sa.func.count()).select_from(battles)
    cast = every.scalar_subquery() - every.where(battles.c.winner.is_(None)).scalar_subquery()
    return db.execute(sa.select(cast)).scalar_one(), set_aside.names(db)


def count_of_run(db: sa.Connection, run: RunRef) -> int:
    return db.execute(sa.select(sa.func.count()).where(battles.c.run_key == run.key)).scalar_one()


def _keep_peoples_texts(db: sa.Connection, batch: list[Battle], run: RunRef | None) -> dict[str, str]:
    """Returns their transcripts' ids. A battle that is sent again does not bring back texts that were erased."""
    originals = _originals(db, batch)
    found = {each.battle_id: entry for each in reversed(batch) if (entry := _entry(each, run, originals))}
    if not found:
        return {}
    stored = set(db.scalars(sa.select(battles.c.battle_id).where(battles.c.battle_id.in_(found))))
    entries = [entry for entry in reversed(found.values()) if entry.name not in stored]
    return dict(zip((entry.name for entry in entries), transcripts.add(db, entries), strict=True))


def _originals(db: sa.Connection, batch: list[Battle]) -> dict[str, datasets.Original]:
    """The chats that they were sampled from. Read again under their keys' locks, so that no erasure misses a copy."""
    if not (ids := {each.conversation.completion_id for each in batch if is_traffic(each.conversation)}):
        return {}
    keys.lock(db, list({each.key_name for each in datasets.originals(db, ids).values()}))
    return datasets.originals(db, ids)


def _entry(battle: Battle, run: RunRef | None, originals: dict[str, datasets.Original]) -> transcripts.Entry | None:
    """An old vote from a file keeps its texts for the full time from its import."""
    if not _has_peoples_texts(battle) or (texts := _texts(battle)) is None:
        return None
    if is_traffic(battle.conversation):
        original = originals.get(battle.conversation.completion_id)
        texts |= {"user": None, "sampled_from": battle.conversation.completion_id}
        return original and transcripts.Entry(battle.battle_id, original.voter, original.timestamp, texts)
    turns = texts["conversation"]["chat_history"] if battle.conversation and not (battle.winner or run) else ()
    if battle.key_name:
        return transcripts.Entry(battle.battle_id, str(battle.voter), battle.timestamp, texts, turns)
    person = transcripts.person(battle.user or user_in(battle.voter or ""))
    return transcripts.Entry(battle.battle_id, person, now(), texts, turns)


def _texts(battle: Battle) -> dict[str, Any] | None:
    return battle.model_dump(include=set(TEXTS)) if any(getattr(battle, name) is not None for name in TEXTS) else None


def _has_peoples_texts(battle: Battle) -> bool:
    return battle.kind == "human" or battle.is_from_traffic


def _row(battle: Battle, run: RunRef | None) -> dict[str, Any]:
    is_on_a_set = battle.kind == "judge" or run or battle.is_from_traffic
    style = style_difference(battle.left_reply, battle.right_reply) or [None] * len(STYLE)
    return {
        "battle_id": battle.battle_id,
        "timestamp": battle.timestamp,
        "left_id": battle.left,
        "right_id": battle.right,
        "kind": battle.kind,
        "winner": battle.winner,
        "voter": battle.voter,
        "key_name": battle.key_name,
        "conversation_key": battle.conversation.key if is_on_a_set and battle.conversation else None,
        "run_key": run and run.key,
        "failure": battle.failure,
        "texts": None if _has_peoples_texts(battle) else _texts(battle),
        **dict(zip(STYLE, style, strict=True)),
    }


def _battle(row: sa.Row[Any]) -> Battle:
    texts = row.texts or transcripts.texts_of(row, row.battle_id)
    if source := texts.get("sampled_from"):
        chat = read_conversation(texts["conversation"])
        texts["conversation"] = TrafficConversation(**dict(chat), completion_id=source)
    return Battle(**{**row._mapping, **texts, "left": row.left_id, "right": row.right_id})


def outcomes(db: sa.Connection, battle_ids: Sequence[str]) -> dict[str, tuple[Any, ...]]:
    """The left, right, winner and kind of those that are stored."""
    parts = (battle_ids[start : start + _BATCH] for start in range(0, len(battle_ids), _BATCH))
    queries = (sa.select(battles.c.battle_id, *_OUTCOME).where(battles.c.battle_id.in_(part)) for part in parts)
    return {row.battle_id: tuple(row[1:]) for query in queries for row in db.execute(query)}


def with_id_prefix(
    db: sa.Connection, prefix: str, *, with_texts: bool
) -> Iterator[tuple[sa.Row[Any], str | None, transcripts.Texts]]:
    """Oldest first, each with its voter and its texts unless those were erased."""
    query: sa.Select[Any] = sa.select(battles.c.battle_id, *_OUTCOME, battles.c.voter, battles.c.timestamp)
    if with_texts:
        query = query.add_columns(battles.c.texts, transcripts.select(battles).selected_columns.transcript)
    query = query.where(battles.c.battle_id.startswith(prefix)).order_by(battles.c.id)
    for row in db.execute(query.execution_options(yield_per=500)):
        texts = row.texts or transcripts.texts_of(row, row.battle_id) if with_texts else {}
        yield row, None if _FORGOTTEN.fullmatch(row.voter or "") else row.voter, texts
