"""Stores the votes of a file."""

from collections import Counter
from collections.abc import Sequence

from tiltyard.arena.vote_files import FileVote
from tiltyard.errors import InputError
from tiltyard.pipeline.platform import Platform
from tiltyard.records import aliases, battles, submissions
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle
from tiltyard.validation import unknown_name

# Each part is a transaction of its own, so that a large import does not hold up the tasks.
_IMPORT_PART = 20_000


def import_votes(platform: Platform, votes: Sequence[FileVote]) -> int:
    """Returns how many were new. Nothing is stored unless every name is known."""
    with platform.db.read() as db:
        model_names, known_aliases = submissions.model_names(db), aliases.find(db)
    uses = Counter(model_names.values())
    ids = {name: found for found, name in model_names.items() if uses[name] == 1}
    ids |= {name: alias.submission_id for name, alias in known_aliases.items()} | {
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
        with platform.db.append() as db:
            added += battles.add(db, part)
    return added
