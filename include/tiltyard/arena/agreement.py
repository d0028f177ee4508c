"""How often a judge prefers the reply that people preferred."""

from collections.abc import Sequence

import numpy as np

from tiltyard.arena.bradley_terry import Floats
from tiltyard.arena.preference_files import is_preference, read_preferences
from tiltyard.arena.ratings import Ratings
from tiltyard.arena.wilson import Z_95, wilson_interval
from tiltyard.errors import InputError
from tiltyard.judges.battle import BattleJudge
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.standing import Agreement

__all__ = ["Agreement", "agreement", "read_preferences"]

_MOST_COMPARED = 200


def agreement(judge: BattleJudge, battles: Sequence[Battle]) -> Agreement:
    """Battles without a person's vote, or without their texts, are passed over."""
    voted = [battle for battle in battles if is_preference(battle)]
    decided = [battle for battle in voted if battle.winner != "tie"]
    if not decided:
        raise InputError("there is no battle with its texts in which a person chose a side")
    verdicts = [
        judge.prefer(battle.conversation or ChatRequest(), battle.left_reply or "", battle.right_reply or "")
        for battle in decided
    ]
    agreed = sum(verdict == battle.winner for verdict, battle in zip(verdicts, decided, strict=True))
    judge_ties = verdicts.count("tie")
    share = (agreed + judge_ties / 2) / len(decided)
    low, high = wilson_interval(share, len(decided))
    return Agreement(
        judge=judge.name,
        battles=len(decided),
        agreed=agreed,
        judge_ties=judge_ties,
        people_ties=len(voted) - len(decided),
        agreement=share,
        low=low,
        high=high,
    )


def agreement_of_ratings(people: Ratings, judge: Ratings) -> str:
    """In a sentence, from the stored votes: it needs no judge to run."""
    names = sorted(
        (name for name in people.by_name if name in judge.by_name), key=lambda name: -people.by_name[name].num_battles
    )
    del names[_MOST_COMPARED:]
    (gaps, errors), (judged_gaps, judged_errors) = (_gaps(ratings, names) for ratings in (people, judge))
    clear = (gaps > Z_95 * errors) & np.isfinite(judged_errors)
    if not clear.any():
        return "The judge has not been checked, as people's votes tell no two of its models apart yet."
    agreed = (judged_gaps[clear] > 0).sum()
    return f"The judge agrees on {agreed:,} of the {clear.sum():,} pairs of models that people's votes tell apart."


def _gaps(ratings: Ratings, names: list[str]) -> tuple[Floats, Floats]:
    points = np.array([ratings.by_name[name].rating for name in names])
    return points[:, None] - points, ratings.difference_errors(names)
