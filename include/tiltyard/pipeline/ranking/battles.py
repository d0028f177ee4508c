"""Battles that people vote on."""

from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import rating
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records import battles, set_aside
from tiltyard.records.set_aside import SetAside, Whose
from tiltyard.submission.votes.battle import Battle, Winner


def cast_vote(platform: Platform, battle_id: str, winner: Winner, user: str) -> Battle:
    with platform.db.append() as db:
        if battles.get(db, battle_id).voter != user:
            raise Forbidden("only the user who asked for a battle may vote on it")
        return battles.vote(db, battle_id, winner)


def set_votes_aside(platform: Platform, whose: Whose, user: str, *, undo: bool = False) -> list[SetAside]:
    """Returns all that are then set aside."""
    with platform.db.append() as db:
        if undo:
            set_aside.remove(db, whose)
        else:
            set_aside.add(db, whose, user)
        found = set_aside.find(db)
    rating.refresh(platform)
    return found
