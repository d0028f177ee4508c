"""Rates the votes of a file by the rules that the stored ones are rated by."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tiltyard.arena.judge_standing import judge_standing
from tiltyard.arena.ratings import Ratings, fit, fit_combined
from tiltyard.arena.style_control import style_ratings, styled_tally
from tiltyard.arena.tally import Tally
from tiltyard.arena.vote_files import FileVote
from tiltyard.arena.voters import capped_tally
from tiltyard.errors import InputError
from tiltyard.submission.votes.battle import RatingKind
from tiltyard.submission.votes.judge_names import is_learned
from tiltyard.submission.votes.style import StyleControlled, style_difference
from tiltyard.validation import brief


class FileRatings(NamedTuple):
    plain: Ratings
    style_controlled: dict[str, StyleControlled]
    notes: list[str]  # what the reader should know of them


def rate_votes(votes: Sequence[FileVote], kind: RatingKind | None) -> FileRatings:
    present = {vote.kind for vote in votes}
    if kind is None and len(present) > 1:
        raise InputError("the file mixes people's votes with a judge's; choose with --kind human, judge or combined")
    if kind in ("human", "judge") and kind not in present:
        raise InputError(f"the file has no {kind} votes; its `kind` column says whose each is")
    by_people = [vote for vote in votes if vote.kind == "human"]
    people = _tally(by_people)
    if (kind := kind or next(iter(present), "human")) == "human":
        return _with_style(fit(people), by_people, [])

    judges = [vote.voter for vote in votes if vote.kind == "judge"]
    notes = (
        [f"Of {len(set(judges))} judges, only the last one's votes are rated: {brief(judges[-1])}"]
        if len(set(judges)) > 1
        else []
    )
    by_judge = [vote for vote in votes if vote.kind == "judge" and vote.voter == judges[-1]]
    judged, untaught = _tally(by_judge), None
    if len(present) > 1:
        if is_learned(judges[-1] or ""):
            untaught = _tally([])
            notes.append("A file does not say which votes a learned judge trained on, so none of them vouches for it.")
        notes.append(judge_standing(judges[-1], fit(judged), untaught or people).in_words)
    if kind == "judge":
        return _with_style(fit(judged), by_judge, notes)
    return _with_style(fit_combined(people, judged, untaught=untaught), by_people, notes)


def _with_style(plain: Ratings, votes: Sequence[FileVote], notes: list[str]) -> FileRatings:
    styled = styled_tally(
        (_voter(vote), vote.left, vote.right, vote.winner, *style)
        for vote in votes
        if (style := style_difference(vote.left_reply, vote.right_reply))
    )
    return FileRatings(plain, style_ratings(styled, plain), notes)


def _voter(vote: FileVote) -> str | None:
    """A judge that sees one conversation again and again is like one person who votes again and again."""
    if vote.kind == "human":
        return vote.voter
    return vote.conversation.key if vote.conversation else None


def _tally(votes: Sequence[FileVote]) -> Tally:
    cast = Counter((_voter(vote), vote.left, vote.right, vote.winner) for vote in votes)
    return capped_tally(
        (voter, left, right, count * (winner == "left"), count * (winner == "right"), count * (winner == "tie"))
        for (voter, left, right, winner), count in cast.items()
    )
