"""Rates the votes of a file by the rules that the stored ones are rated by."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tiltyard.arena.judge_standing import judge_standing
from tiltyard.arena.ratings import Ratings, fit, fit_combined
from tiltyard.arena.tally import Tally
from tiltyard.arena.vote_files import FileVote
from tiltyard.arena.voters import capped_tally
from tiltyard.errors import InputError
from tiltyard.submission.votes.battle import RatingKind
from tiltyard.validation import brief


def rate_votes(votes: Sequence[FileVote], kind: RatingKind | None) -> tuple[Ratings, list[str]]:
    """With what the reader should know of them."""
    present = {vote.kind for vote in votes}
    if kind is None and len(present) > 1:
        raise InputError("the file mixes people's votes with a judge's; choose with --kind human, judge or combined")
    if kind in ("human", "judge") and kind not in present:
        raise InputError(f"the file has no {kind} votes; its `kind` column says whose each is")
    people = _tally((vote.voter, vote) for vote in votes if vote.kind == "human")
    if (kind := kind or next(iter(present), "human")) == "human":
        return fit(people), []

    judges = [vote.voter for vote in votes if vote.kind == "judge"]
    notes = (
        [f"Of {len(set(judges))} judges, only the last one's votes are rated: {brief(judges[-1])}"]
        if len(set(judges)) > 1
        else []
    )
    # A judge that sees one conversation again and again is like one person who votes again and again.
    judged = _tally(
        (vote.conversation.key if vote.conversation else None, vote)
        for vote in votes
        if vote.kind == "judge" and vote.voter == judges[-1]
    )
    if len(present) > 1:
        notes.append(judge_standing(judges[-1], fit(judged), people).in_words)
    return fit(judged) if kind == "judge" else fit_combined(people, judged), notes


def _tally(votes_by_voter: Iterable[tuple[str | None, FileVote]]) -> Tally:
    cast = Counter((voter, vote.left, vote.right, vote.winner) for voter, vote in votes_by_voter)
    return capped_tally(
        (voter, left, right, count * (winner == "left"), count * (winner == "right"), count * (winner == "tie"))
        for (voter, left, right, winner), count in cast.items()
    )
