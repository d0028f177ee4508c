"""Judged battles by conversation, those that wait for a vote, and what is known of each judge."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from tiltyard.records import battles as stored_battles
from tiltyard.records import set_aside
from tiltyard.records.tables import battles, documents, judge_checks, matches, upsert
from tiltyard.submission.votes.battle import Winner
from tiltyard.submission.votes.judge_names import PEOPLE
from tiltyard.submission.votes.standing import Agreement

_VOTED = battles.c.winner.is_not(None)
_SIDES = battles.c.left_id, battles.c.right_id
_JUDGED = battles.c.kind == "judge"
_QUEUED = (battles.c.kind == "human") & battles.c.run_key.is_not(None)
_RESULT = battles.c.conversation_key, battles.c.left_id, battles.c.winner, battles.c.failure.is_not(None)


class Result(NamedTuple):
    """Of some battles between two given models."""

    conversation_key: str | None
    left: str
    winner: Winner | None  # none while they wait to be judged
    has_failed: bool
    battles: int


def votes_cast(db: sa.Connection, *, in_arena: bool = False) -> dict[str | None, int]:
    """By each judge, the latest to vote first. Those that were cast `in_arena` are not a comparison's."""
    query = sa.select(battles.c.voter, sa.func.count()).where(_JUDGED, _VOTED).group_by(battles.c.voter)
    if in_arena:
        query = query.where(battles.c.run_key.is_(None) | battles.c.run_key.not_in(sa.select(matches.c.run_key)))
    return dict(db.execute(query.order_by(sa.func.max(battles.c.id).desc())).all())


def votes_when_named(db: sa.Connection) -> dict[str | None, int]:
    """Those that each judge cast in comparisons for which an operator named it in place of the default one."""
    is_named = battles.c.run_key.in_(sa.select(matches.c.run_key).where(matches.c.is_judge_named))
    query = sa.select(battles.c.voter, sa.func.count()).where(
        is_named, sa.cast(battles.c.kind, sa.Text) == "judge", _VOTED
    )
    return dict(db.execute(query.group_by(battles.c.voter)).all())


def keys_beyond(db: sa.Connection, dataset: str | None) -> set[str]:
    """The conversations that comparisons on any other named set have fought on."""
    key = battles.c.conversation_key
    return set(db.scalars(sa.select(key).where(_is_beyond(dataset), key.is_not(None)).distinct()))


def not_beyond(dataset: str | None, keys: Collection[str]) -> sa.ColumnElement[bool]:
    """Leaves out those comparisons' battles on these conversations. The key comes first, as the indexes have it."""
    if not keys:
        return sa.true()
    key, listed = battles.c.conversation_key, sa.bindparam(None, sorted(keys), sa.Text, literal_execute=True)
    return key.is_(None) | key.not_in(listed) | battles.c.run_key.is_(None) | ~_is_beyond(dataset)


def _is_beyond(dataset: str | None) -> sa.ColumnElement[bool]:
    return battles.c.run_key.in_(sa.select(matches.c.run_key).where(matches.c.dataset != (dataset or "")))


def counts(
    db: sa.Connection, judge: str | None, is_rated: sa.ColumnElement[bool], involving: Collection[str] | None = None
) -> Iterator[Any]:
    """Of its votes, by conversation."""
    is_involved = sa.true() if involving is None else sa.or_(*(side.in_(involving) for side in _SIDES))
    is_own = battles.c.voter == judge
    return stored_battles.counts(db, "conversation_key", _JUDGED, is_own, _VOTED, is_involved, is_rated)


def meetings(db: sa.Connection, judge: str, model: str) -> Iterator[Any]:
    """How many battles the model has had with each rival on each conversation, with a vote or without."""
    before = _QUEUED & (set_aside.counted(db) | ~_VOTED) if judge == PEOPLE else _JUDGED & (battles.c.voter == judge)
    for own, rival in (_SIDES, _SIDES[::-1]):
        groups = rival, battles.c.conversation_key
        query = sa.select(*groups, sa.func.count()).where(before, own == model)
        yield from db.execute(query.group_by(*groups))


def results(db: sa.Connection, one: str, other: str, **equal: str | None) -> list[Result]:
    """Of the counted battles between the two, and of the judged ones that wait for their vote."""
    among = stored_battles.among([one, other], **equal)
    query = sa.select(*_RESULT, sa.func.count()).where(among, set_aside.counted(db) | _JUDGED).group_by(*_RESULT)
    return [Result(*row) for row in db.execute(query)]


def queued(db: sa.Connection, one: str, other: str) -> dict[str | None, list[Result]]:
    """The counted votes that people cast on the two in a comparison's queue, by voter."""
    among, groups = stored_battles.among([one, other], kind="human"), (battles.c.voter, *_RESULT)
    query = sa.select(*groups, sa.func.count()).where(among, battles.c.run_key.is_not(None), set_aside.counted(db))
    found = defaultdict(list)
    for row in db.execute(query.group_by(*groups)):
        found[row.voter].append(Result(*row[1:]))
    return found


def count_among(db: sa.Connection, judge: str, members: Collection[str]) -> int:
    return db.execute(sa.select(sa.func.count()).where(_among(judge, members))).scalar_one()


def waiting(db: sa.Connection, judge: str, members: Collection[str]) -> list[str]:
    """Their ids, oldest first."""
    query = sa.select(battles.c.battle_id).where(_among(judge, members), ~_VOTED).order_by(battles.c.id)
    return list(db.scalars(query))


def count_waiting(db: sa.Connection) -> dict[str | None, Counter[str]]:
    """For each judge and model."""
    found: dict[str | None, Counter[str]] = defaultdict(Counter)
    is_judged = sa.cast(battles.c.kind, sa.Text) == "judge"  # the cast keeps SQLite on the index of the unvoted
    query = sa.select(battles.c.voter, *_SIDES).where(is_judged, battles.c.failure.is_not(None), ~_VOTED)
    for judge, left, right in db.execute(query.order_by(battles.c.id)):
        found[judge].update((left, right))
    return found


def drop_waiting(db: sa.Connection, battle_ids: Collection[str]) -> None:
    """To make room for the same battles, judged again."""
    db.execute(battles.delete().where(battles.c.battle_id.in_(battle_ids), ~_VOTED))


def reward_models(db: sa.Connection) -> dict[str, str]:
    """Of every submission that names one with its revision."""
    reward = documents.c.document["resolved_reward_model"].as_string()
    return dict(db.execute(sa.select(documents.c.submission_id, reward).where(reward.contains("@"))).all())


def save_check(db: sa.Connection, found: Agreement) -> None:
    db.execute(upsert(db, judge_checks, {"judge": found.judge, "document": found.model_dump(mode="json")}))


def checks(db: sa.Connection) -> dict[str | None, Agreement]:
    rows = db.execute(judge_checks.select().order_by(judge_checks.c.judge))
    return {judge: Agreement.model_validate(document) for judge, document in rows}


def _among(judge: str, members: Collection[str]) -> sa.ColumnElement[bool]:
    return stored_battles.among(list(members), kind="judge", voter=judge)
