"""Battles that people vote on."""

from collections.abc import Iterator
from typing import Any

from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import rating
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records import battles, set_aside
from tiltyard.records.set_aside import SetAside, Whose
from tiltyard.submission.templates import Formatter, render_whole
from tiltyard.submission.votes.battle import Battle, VoteKind, Winner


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


def export_preferences(
    platform: Platform,
    submission_id: str | None = None,
    kind: VoteKind | None = None,
    whole: bool = False,
    for_operator: bool = True,
) -> Iterator[dict[str, Any]]:
    """Pairs to train on, as TRL reads them. With `whole`, every voted battle as it is stored, which imports again."""
    with platform.db.read() as db:
        for stored in battles.voted(db, submission_id=submission_id, kind=kind, with_set_aside=whole):
            battle = stored.as_shown(to_operator=for_operator)
            if whole:
                yield battle.model_dump(mode="json")
            elif battle.conversation and battle.has_texts and battle.winner != "tie":
                sides = [(battle.left, battle.left_reply), (battle.right, battle.right_reply)]
                (winner, chosen), (loser, rejected) = sides if battle.winner == "left" else sides[::-1]
                yield {
                    # A tokenizer joins a space to the word after it, so the space belongs to the reply.
                    "prompt": render_whole(Formatter(), battle.conversation, limit=None),
                    "chosen": f" {str(chosen).lstrip()}",
                    "rejected": f" {str(rejected).lstrip()}",
                    "chosen_model": winner,
                    "rejected_model": loser,
                    "kind": battle.kind,
                }
