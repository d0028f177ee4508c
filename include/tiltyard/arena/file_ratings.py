"""Rates the votes of a file by the rules that the stored ones are rated by."""

from collections import Counter
from collections.abc import Sequence

from tiltyard.arena.agreement import agreement_of_ratings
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
    cast = Counter((vote.voter, vote.left, vote.right, vote.winner) for vote in votes if vote.kind == "human")
    people = capped_tally(
        (voter, left, right, count * (winner == "left"), count * (winner == "right"), count * (winner == "tie"))
        for (voter, left, right, winner), count in cast.items()
    )
    if (kind := kind or next(iter(present), "human")) == "human":
        return fit(people), []

    judges = [vote.voter for vote in votes if vote.kind == "judge"]
    notes = (
        [f"Of {len(set(judges))} judges, only the last one's votes are rated: {brief(judges[-1])}"]
        if len(set(judges)) > 1
        else []
    )
    judged = Tally.from_votes(
        (each.left, each.right, each.winner) for each in votes if each.kind == "judge" and each.voter == judges[-1]
    )
    if len(present) > 1:
        notes.append(agreement_of_ratings(fit(people), fit(judged)))
    return fit(judged) if kind == "judge" else fit_combined(people, judged), notes
