"""How far people's votes have borne a judge out."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from tiltyard.arena.policy import MIN_VOTERS
from tiltyard.arena.preference_files import is_preference
from tiltyard.arena.ratings import Ratings
from tiltyard.arena.tally import Tally
from tiltyard.arena.wilson import Z_95, wilson_interval
from tiltyard.errors import InputError
from tiltyard.judges.battle import BattleJudge
from tiltyard.polling import with_retries
from tiltyard.submission.messages import Conversation
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.judge_names import is_learned
from tiltyard.submission.votes.standing import Agreement, JudgeStanding, Trust

LEAST_VOTES = 50
_USEFUL_SHARE = 0.55  # a judge that is surely below this, and not surely above a half, is as good as a coin
_MOST_MODELS = 200  # the errors of all their gaps are held at once
_HEADLINES: dict[Trust, str] = {
    "no_better_than_chance": "is no better than chance, by people's votes",
    "agrees": "agrees with people",
    "unchecked": "is unchecked, as people's votes do not settle it yet",
}
_Measure = tuple[float, float, str]  # a share, of so many votes, and what it means


def judge_standing(judge: str | None, judged: Ratings, people: Tally, check: Agreement | None = None) -> JudgeStanding:
    """From the stored votes, and from a `check` on single battles if there is one. The less kind of the two counts."""
    measure = (*_votes_foretold(judged, people), "of their votes went to the model that it clearly rates higher")
    return _standing(judge, [measure, _measure_of(check)] if check else [measure])


def standing_by_check(check: Agreement) -> JudgeStanding:
    return _standing(check.judge, [_measure_of(check)])


def _measure_of(check: Agreement) -> _Measure:
    return check.agreement, check.battles, "of their votes went to the reply that it prefers"


def _standing(judge: str | None, measures: list[_Measure]) -> JudgeStanding:
    found: dict[Trust, str] = {}
    for share, votes, meaning in measures:
        if votes >= LEAST_VOTES:
            low, high = wilson_interval(share, round(votes))
            trust: Trust = "agrees" if low > 0.5 else "no_better_than_chance" if high < _USEFUL_SHARE else "unchecked"
            found[trust] = f"{share:.0%} ({low:.0%} to {high:.0%}) {meaning}"
    if not found:
        return unchecked(judge)
    trust = next(each for each in _HEADLINES if each in found)
    return JudgeStanding(judge=judge, trust=trust, in_words=f"{_named(judge)} {_HEADLINES[trust]}: {found[trust]}.")


def speaks_for_people(voters: Sequence[str | None]) -> bool:
    """Whether a check on these voters' battles may count towards a standing: they are enough, and no one dominates."""
    heaviest = max(Counter(filter(None, voters)).values(), default=0)
    return len(voters) >= max(LEAST_VOTES, MIN_VOTERS * heaviest)


def unchecked(judge: str | None) -> JudgeStanding:
    aside = ", apart from those that it trained on" if judge and is_learned(judge) else ""
    words = f"{_named(judge)} is unchecked: people have cast too few votes on the models that it tells apart{aside}."
    return JudgeStanding(judge=judge, trust="unchecked", in_words=words)


def _named(judge: str | None) -> str:
    return f"The judge {judge}" if judge else "The judge"


def _votes_foretold(judged: Ratings, people: Tally) -> tuple[float, float]:
    """Of people's votes on the pairs that the judge tells apart: the share that went its way, and their weight."""
    weights = people.per_model(people.battles, people.battles) * np.isin(people.names, list(judged.by_name))
    most_voted = np.argsort(-weights, kind="stable")[:_MOST_MODELS]
    people = people.among(np.isin(np.arange(len(weights)), most_voted) & (weights > 0))
    points = np.array([judged.by_name[name].rating for name in people.names])
    leads = points[people.first] - points[people.second]
    is_clear = np.abs(leads) > Z_95 * judged.difference_errors(people.names)[people.first, people.second]
    foretold = np.where(leads > 0, people.first_wins, people.second_wins) + people.ties / 2
    votes = float(people.battles[is_clear].sum())
    return (float(foretold[is_clear].sum()) / votes if votes else 0.5), votes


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
