"""The queue in which people vote blind on a comparison's battles."""

from sqlalchemy import Connection

from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import is_operator
from tiltyard.records import matches, submissions, vote_queue
from tiltyard.records.battles import UnknownBattle
from tiltyard.records.matches import Match
from tiltyard.settings import Settings
from tiltyard.submission.runs import now
from tiltyard.submission.votes.queue import BlindBattle, NextBattle, QueueProgress
from tiltyard.validation import brief


def next_battle(platform: Platform, user: str, *, may_read_traffic: bool) -> NextBattle:
    """It is theirs to vote on, and is handed to nobody else for a few minutes."""
    with platform.db.append() as db:
        offered = [
            each
            for each in _open(db)
            if (may_read_traffic or not each.is_traffic)
            and user not in partial_voters(db, platform.settings, each.new_id, each.old_id)
        ]
        battle, waiting = vote_queue.hand_out(db, offered, user), vote_queue.count_waiting(db, offered)
    blind = BlindBattle.model_validate(battle, from_attributes=True) if battle and battle.conversation else None
    return NextBattle(battle=blind, waiting=waiting, comparisons=len(offered))


def skip(platform: Platform, battle_id: str, user: str) -> None:
    """Nobody else gets it, or a voter who tells the models apart could choose which battles the others see."""
    with platform.db.append() as db:
        if not (battle_id.isprintable() and vote_queue.skip(db, battle_id, user)):
            raise UnknownBattle(f"{user} holds no battle {brief(battle_id)} of the queue")


def progress(db: Connection) -> list[QueueProgress]:
    return [
        QueueProgress(
            run_id=each.run_id,
            votes=vote_queue.count_votes(db, each),
            waiting=vote_queue.count_waiting(db, [each]),
            ends_at=each.voting_ends,
        )
        for each in _open(db)
    ]


def partial_voters(db: Connection, settings: Settings, *pair: str) -> set[str]:
    """The models' submitters. An operator is none, as an operator can promote a model without any comparison."""
    owners = {submissions.get(db, name).developer_uid for name in pair}
    return {name for name in owners if not is_operator(settings, name)}


def _open(db: Connection) -> list[Match]:
    return [each for each in matches.with_open_queues(db) if each.voting_ends and now() < each.voting_ends]
