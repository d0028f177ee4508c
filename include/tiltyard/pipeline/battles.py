"""Battles that people vote on, and votes that come from files."""

import random
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tiltyard.arena.vote_files import FileVote
from tiltyard.errors import InputError
from tiltyard.pipeline import ab_tests
from tiltyard.pipeline.chat import chat, chat_for_user
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records import battles, standings, submissions
from tiltyard.submission.battle import Battle, VoteKind, Winner
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.runs import now
from tiltyard.submission.status import LIVE
from tiltyard.submission.templates import Formatter, render_whole
from tiltyard.validation import unknown_name

# Each part is a transaction of its own, so that a large import does not hold up the tasks.
_IMPORT_PART = 20_000


def fight(platform: Platform, left: str, right: str, conversation: ChatRequest, *, for_user: bool = False) -> Battle:
    """Both models' replies, with no vote yet."""
    ask = chat_for_user if for_user else chat
    with ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(lambda name: ask(platform, name, conversation).model_output.strip(), (left, right)))
    return Battle(
        battle_id=uuid.uuid4().hex,
        left=left,
        right=right,
        conversation=conversation,
        left_reply=replies[0],
        right_reply=replies[1],
    )


def open_battle(platform: Platform, conversation: ChatRequest, user: str) -> Battle:
    """A battle for this user to vote on. Whoever shows it must keep the names back until then."""
    battle = fight(platform, *_next_pair(platform), conversation, for_user=True).model_copy(update={"voter": user})
    with platform.db.write() as db:
        battles.add(db, [battle])
    return battle


def cast_vote(platform: Platform, battle_id: str, winner: Winner, user: str) -> Battle:
    with platform.db.write() as db:
        if battles.get(db, battle_id).voter != user:
            raise Forbidden("only the user who asked for a battle may vote on it")
        return battles.vote(db, battle_id, winner)


def import_votes(platform: Platform, votes: Sequence[FileVote]) -> int:
    """Returns how many were new. Nothing is stored unless every name is known."""
    with platform.db.read() as db:
        model_names = submissions.model_names(db)
    uses = Counter(model_names.values())
    ids = {name: found for found, name in model_names.items() if uses[name] == 1} | {
        found: found for found in model_names
    }
    for vote in votes:
        for name in (vote.left, vote.right):
            if name not in ids:
                problem = (
                    f"several submissions are named {name!r}; use an id"
                    if uses[name]
                    else unknown_name("submission", name, ids, only_if_alike=True)
                )
                raise InputError(f"line {vote.line}: {problem}")
        if ids[vote.left] == ids[vote.right]:
            raise InputError(f"line {vote.line}: both sides are {ids[vote.left]}")

    added, today = 0, now()
    for start in range(0, len(votes), _IMPORT_PART):
        part = [
            Battle(
                **vote._asdict()
                | {"left": ids[vote.left], "right": ids[vote.right], "timestamp": vote.timestamp or today}
            )
            for vote in votes[start : start + _IMPORT_PART]
        ]
        with platform.db.write() as db:
            added += battles.add(db, part)
    return added


def export_preferences(
    platform: Platform, submission_id: str | None = None, kind: VoteKind | None = None, whole: bool = False
) -> Iterator[dict[str, Any]]:
    """Pairs to train on, as TRL reads them. With `whole`, every voted battle as it is stored, which imports again."""
    with platform.db.read() as db:
        for battle in battles.voted(db, submission_id=submission_id, kind=kind):
            if whole:
                yield battle.model_dump(mode="json")
            elif battle.conversation and battle.has_texts and battle.winner != "tie":
                sides = [(battle.left, battle.left_reply), (battle.right, battle.right_reply)]
                (winner, chosen), (loser, rejected) = sides if battle.winner == "left" else sides[::-1]
                yield {
                    "prompt": f"{render_whole(Formatter(), battle.conversation, limit=None)} ",
                    "chosen": chosen,
                    "rejected": rejected,
                    "chosen_model": winner,
                    "rejected_model": loser,
                    "kind": battle.kind,
                }


def _next_pair(platform: Platform) -> tuple[str, str]:
    with platform.db.read() as db:
        live = {record.submission_id: record for record in submissions.find(db, LIVE)}
        planned = [pair for pair in standings.upcoming_pairs(db) if live.keys() >= set(pair)]
        tested = ab_tests.wanted_pairs(db, "human")
    if tested and random.random() < 0.5:
        return random.choice(tested)
    if len(live) < 2:
        raise InputError(f"a battle needs two live models, and there {'is one' if live else 'are none'}")
    # A model that went live after the pairs were drawn is not among them.
    paired = {name for pair in planned for name in pair}
    newcomers = [name for name, record in live.items() if name not in paired and not record.ratings]
    if planned and not (newcomers and random.random() < 0.5):
        pair = random.choice(planned)
    else:
        first = random.choice(newcomers or list(live))
        pair = first, random.choice([name for name in live if name != first])
    return pair if random.random() < 0.5 else (pair[1], pair[0])
