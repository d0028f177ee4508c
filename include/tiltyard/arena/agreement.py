"""How often a judge prefers the reply that people preferred."""

from collections.abc import Sequence
from functools import partial

from tiltyard.arena.preference_files import is_preference, read_preferences
from tiltyard.arena.wilson import wilson_interval
from tiltyard.errors import InputError
from tiltyard.judges.battle import BattleJudge
from tiltyard.polling import with_retries
from tiltyard.submission.messages import Conversation
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.standing import Agreement

__all__ = ["Agreement", "agreement", "read_preferences"]


def agreement(judge: BattleJudge, battles: Sequence[Battle]) -> Agreement:
    """Battles without a person's vote, or without their texts, are passed over."""
    voted = [battle for battle in battles if is_preference(battle)]
    decided = [battle for battle in voted if battle.winner != "tie"]
    if not decided:
        raise InputError("there is no battle with its texts in which a person chose a side")
    verdicts = [
        with_retries(
            partial(judge.prefer, each.conversation or Conversation(), each.left_reply or "", each.right_reply or "")
        )
        for each in decided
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
