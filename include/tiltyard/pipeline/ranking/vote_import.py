"""Stores the votes of a file, each only once."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from tiltyard.arena.overlap import Overlap, Vote, Votes
from tiltyard.arena.vote_files import DERIVED_ID, FileVote
from tiltyard.errors import InputError
from tiltyard.pipeline.learning.labels import subject
from tiltyard.pipeline.platform import Platform
from tiltyard.records import aliases, battles, judges, submissions
from tiltyard.submission.chat import read_conversation
from tiltyard.submission.messages import Conversation
from tiltyard.submission.runs import now
from tiltyard.submission.status import Status
from tiltyard.submission.votes.battle import Battle
from tiltyard.validation import brief, unknown_name

# Each part is a transaction of its own, so that a large import does not hold up the tasks.
_IMPORT_PART = 20_000
# A row that was added to a file later also names the file as it was first imported.
_DERIVED = re.compile(DERIVED_ID + r"(?P<file>[0-9a-f]{20})-(?P<place>\d{1,7})(-of-(?P<first>[0-9a-f]{20}))?")


def import_votes(platform: Platform, votes: Sequence[FileVote]) -> int:
    """Returns how many were new. Nothing is stored unless every name is known, and it is clear which votes are new."""
    with platform.db.read() as db:
        new = _not_yet_stored(db, _with_submission_ids(db, votes))
    added, today = 0, now()
    for start in range(0, len(new), _IMPORT_PART):
        part = [
            Battle(**vote._asdict() | {"timestamp": vote.timestamp or today})
            for vote in new[start : start + _IMPORT_PART]
        ]
        with platform.db.append() as db:
            added += battles.add(db, part)
            _mark_taught(db, part)
    return added


def _mark_taught(db: sa.Connection, votes: list[Battle]) -> None:
    """A judge may have trained on the file before its votes were imported, and they must not vouch for that judge."""
    if not (versions := judges.learned_from_files(db)):
        return
    subjects = {
        each.battle_id: subject(each.conversation, each.left_reply, each.right_reply)
        for each in votes
        if each.kind == "human" and each.conversation
    }
    for number, pairs in versions:
        judges.mark_taught(db, number, [battle_id for battle_id, its in subjects.items() if its in pairs])


def _with_submission_ids(db: sa.Connection, votes: Sequence[FileVote]) -> list[FileVote]:
    model_names = submissions.column(db, "model_name")
    failed = submissions.statuses(db, [Status.FAILED])
    # Old votes may be about any namesake, unless it failed and was submitted again.
    working = {name for found, name in model_names.items() if found not in failed}
    meant = {found: name for found, name in model_names.items() if found not in failed or name not in working}
    uses = Counter(meant.values())
    ids = {name: found for found, name in meant.items() if uses[name] == 1}
    ids |= {name: alias.submission_id for name, alias in aliases.find(db).items()}
    ids |= {found: found for found in model_names}
    for vote in votes:
        for name in (vote.left, vote.right):
            if name in ids:
                continue
            in_any_case = {ids.get(known) for known in (*ids, *uses) if known.casefold() == name.casefold()}
            if not in_any_case:
                raise InputError(f"line {vote.line}: {unknown_name('submission', name, ids, only_if_alike=True)}")
            if (found := in_any_case.pop()) is None or in_any_case:
                raise InputError(f"line {vote.line}: several submissions are named {name!r}; use an id")
            ids[name] = found
        if ids[vote.left] == ids[vote.right]:
            raise InputError(f"line {vote.line}: both sides are {ids[vote.left]}")
    return [vote._replace(left=ids[vote.left], right=ids[vote.right]) for vote in votes]


def _not_yet_stored(db: sa.Connection, votes: list[FileVote]) -> list[FileVote]:
    stored = battles.outcomes(db, [vote.battle_id for vote in votes])
    for vote in votes:
        if stored.get(vote.battle_id) not in (None, _outcome(vote)) and not _DERIVED.fullmatch(vote.battle_id):
            raise InputError(
                f"line {vote.line}: battle_id {brief(vote.battle_id)} is already stored with other sides or another "
                "vote. A stored vote cannot be changed, and a new one needs an id of its own"
            )
    new = [vote for vote in votes if vote.battle_id not in stored]
    if not new or any(map(_DERIVED.fullmatch, stored)):  # this very file, whose import may have been cut short
        return new
    with_texts = any(vote.conversation or vote.left_reply or vote.right_reply for vote in new)
    return _without_repeats(new, _earlier_imports(db, with_texts))


def _without_repeats(votes: list[FileVote], imports: dict[str, Votes]) -> list[FileVote]:
    has_ids = not any(_DERIVED.fullmatch(vote.battle_id) for vote in votes)
    continued = None
    while votes and imports:  # a file may join several earlier ones
        file = Votes([_comparable(vote, vote.conversation, vote.left_reply, vote.right_reply) for vote in votes])
        overlaps = {name: Overlap(earlier, file) for name, earlier in imports.items()}
        if not (certain := [name for name, overlap in overlaps.items() if overlap.is_certain(has_ids=has_ids)]):
            if not has_ids:
                _refuse_if_unclear(votes, overlaps)
            break
        largest = max(certain, key=lambda name: overlaps[name].size)
        votes, continued = [votes[place] for place in overlaps[largest].new_places()], continued or largest
        del imports[largest]
    return [
        vote._replace(battle_id=f"{vote.battle_id}-of-{continued}")
        if continued and (derived := _DERIVED.fullmatch(vote.battle_id)) and not derived["first"]
        else vote
        for vote in votes
    ]


def _refuse_if_unclear(votes: list[FileVote], overlaps: dict[str, Overlap]) -> None:
    if possible := [overlap for overlap in overlaps.values() if overlap.is_possible()]:
        new_places = max(possible, key=lambda overlap: overlap.size).new_places()
        example = f", such as one like line {votes[new_places[0]].line}" if new_places else ""
        raise InputError(
            f"the file overlaps one that was already imported, which lacks {len(new_places):,} of these "
            f"{len(votes):,} rows{example}. It may be that file after an edit, or a separate one, so nothing was "
            "stored. A stored vote cannot be changed. Import only the new rows, or, if all are new, add a "
            "battle_id column"
        )


def _earlier_imports(db: sa.Connection, with_texts: bool) -> dict[str, Votes]:
    """Each file that came without ids, with the rows that were added to it since in their places."""
    files: dict[str, list[Vote]] = defaultdict(list)
    for row, voter, texts in battles.with_id_prefix(db, DERIVED_ID, with_texts=with_texts):
        if derived := _DERIVED.fullmatch(row.battle_id):
            chat = texts.get("conversation") and read_conversation(texts["conversation"])
            vote = _comparable(row, chat, texts.get("left_reply"), texts.get("right_reply"))
            files[derived["first"] or derived["file"]].insert(int(derived["place"]) - 1, vote._replace(voter=voter))
    return {name: Votes(rows) for name, rows in files.items()}


def _comparable(vote: FileVote | sa.Row[Any], chat: Conversation | None, *replies: str | None) -> Vote:
    texts = None if replies == (None, None) else hash(tuple((reply or "").strip() for reply in replies))
    return Vote(_outcome(vote), vote.voter, vote.timestamp, chat.key if chat else None, texts)


def _outcome(vote: FileVote | sa.Row[Any]) -> tuple[str, str, str, str]:
    return vote.left, vote.right, vote.winner, vote.kind
