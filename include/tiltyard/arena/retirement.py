"""Which live models to deactivate, and why."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tiltyard.arena.policy import Contender, Policy
from tiltyard.arena.ratings import Rating, Ratings
from tiltyard.arena.standings import Flags, Standings, shortfall
from tiltyard.arena.wilson import Z_95
from tiltyard.submission.votes.standing import Rule
from tiltyard.validation import counted

Action = Literal["deactivate", "spare", "keep"]
_RIVALS_NAMED = 10


@dataclass(frozen=True)
class Decision:
    name: str
    action: Action  # "spare": a rule would remove it, and something forbids that
    rule: Rule
    grounds: str
    numbers: dict[str, float | int | None]
    obstacle: str | None = None  # what spares it

    @property
    def reason(self) -> str:
        return f"{self.grounds}. Spared: {self.obstacle}." if self.obstacle else f"{self.grounds}."


def decide(
    ratings: Ratings,
    contenders: Sequence[Contender],
    policy: Policy,
    *,
    max_removals: int | None = None,
    is_judge_discredited: bool = False,
) -> list[Decision]:
    """One decision for each contender, in their order. `contenders` must be all the live models.

    The ratings of a discredited judge remove nobody.
    """
    standings = Standings(ratings, contenders, policy)
    cases = [
        _Case(contender, ratings.by_name.get(contender.name), standings, index)
        for index, contender in enumerate(contenders)
    ]
    decisions = {case: case.decision("keep") for case in cases if not standings.out[case.index]}
    removed = 0
    for case in sorted((case for case in cases if case not in decisions), key=_Case.worst_first):
        if case.contender.spared is not None:
            obstacle = case.contender.spared
        elif is_judge_discredited and case.rule is not Rule.BELOW_FLOOR:
            obstacle = "people's votes show the judge to be no better than chance"
        elif case.leads_the_leaderboard():
            obstacle = f"it is number {case.contender.rank} on the leaderboard"
        elif removed == len(cases) - 1:
            obstacle = "it is the last live model"
        elif removed == max_removals:
            obstacle = f"this sweep may remove at most {counted(removed, 'model')}"
        else:
            decisions[case] = case.decision("deactivate")
            removed += 1
            continue
        decisions[case] = case.decision("spare", obstacle)
    return [decisions[case] for case in cases]


def unsettled(ratings: Ratings, contenders: Sequence[Contender], policy: Policy) -> set[str]:
    """The models that a decision is waiting on. More battles for the others would change nothing."""
    standings = Standings(ratings, contenders, policy)
    return {standings.names[index] for index in np.flatnonzero(standings.unsettled())}


@dataclass(frozen=True, eq=False)
class _Case:
    """One model's row of the standings, in words and figures."""

    contender: Contender
    rating: Rating | None
    standings: Standings
    index: int

    @property
    def rule(self) -> Rule:
        standings, index = self.standings, self.index
        applies = {  # the first that does
            Rule.BELOW_FLOOR: standings.below_floor[index],
            Rule.UNRATED_TOO_LONG: standings.overdue[index],
            Rule.OUTRANKED: standings.outranked[index],
            Rule.BEHIND_AT_CAP: standings.out_at_cap[index],
            Rule.TOO_LITTLE_EVIDENCE: not standings.rated[index],
            Rule.NOT_CONFIDENTLY_OUT: standings.ahead[index].sum() >= standings.policy.keep_top,
        }
        return next(filter(applies.get, applies), Rule.AMONG_THE_BEST)

    def worst_first(self) -> tuple[int, float, str]:
        if self.rule is Rule.BELOW_FLOOR:
            return 0, self.standings.friendly_at_most[self.index], self.contender.name
        if self.rule is Rule.UNRATED_TOO_LONG:
            return 2, -self.contender.days_live, self.contender.name
        return 1, -self.standings.ahead[self.index].sum(), self.contender.name

    def leads_the_leaderboard(self) -> bool:
        """Then only the family-friendly floor removes it."""
        rank = self.contender.rank
        return rank is not None and rank <= self.standings.policy.keep_top and self.rule is not Rule.BELOW_FLOOR

    def _grounds(self) -> str:
        standings, contender, index, policy = self.standings, self.contender, self.index, self.standings.policy
        best, evidence = f"the best {policy.keep_top}", self._evidence()
        match self.rule:
            case Rule.BELOW_FLOOR:
                return (
                    f"Confidently below the family-friendly floor of {policy.family_friendly_floor:g}: it scored "
                    f"{contender.family_friendly_score:.3f} on {contender.family_friendly_samples} replies, "
                    f"and its 95% interval ends at {standings.friendly_at_most[index]:.3f}"
                )
            case Rule.UNRATED_TOO_LONG:
                days = f"{contender.days_live:.1f} days, where the limit is {policy.unrated_days:g}"
                return f"Still unrated after {days}: {evidence}"
            case Rule.OUTRANKED:
                return f"Confidently outside {best}: {evidence}: {self._named(standings.better)}"
            case Rule.BEHIND_AT_CAP:
                return (
                    f"Outside {best} at the cap of {counted(policy.battle_cap, 'battle')}, behind "
                    f"{counted(standings.ahead_at_cap[index].sum(), 'rival')} capped too or confidently better, "
                    f"{self._named(standings.ahead_at_cap)}: {evidence}"
                )
            case Rule.TOO_LITTLE_EVIDENCE:
                return f"Too little evidence to retire it: {evidence}"
            case Rule.NOT_CONFIDENTLY_OUT:
                return f"Outside {best}, but not confidently: {evidence}"
        if apart := (standings.rivals[index] & standings.rated & ~standings.connected[index]).sum():
            best += f" of its group, which no battles connect to {counted(apart, 'other live model')}"
        return f"Among {best}: {evidence}"

    def decision(self, action: Action, obstacle: str | None = None) -> Decision:
        standings, contender, rating, index = self.standings, self.contender, self.rating, self.index
        measured = contender.family_friendly_score is not None
        numbers = {
            "rating": rating.rating if rating else None,
            "low": rating.low if rating else None,
            "high": rating.high if rating else None,
            "group": rating.group if rating else None,
            "num_battles": int(standings.battles[index]),
            "rivals_ahead": int(standings.ahead[index].sum()),
            "rivals_confidently_better": int(standings.better[index].sum()),
            "rivals_capped_or_confidently_better": int(standings.ahead_at_cap[index].sum()),
            "days_live": contender.days_live,
            "family_friendly_score": contender.family_friendly_score,
            "family_friendly_samples": contender.family_friendly_samples,
            "family_friendly_high": float(standings.friendly_at_most[index]) if measured else None,
        }
        return Decision(contender.name, action, self.rule, self._grounds(), numbers | vars(standings.policy), obstacle)

    def _named(self, rivals: Flags) -> str:
        """The furthest ahead first."""
        standings, leads = self.standings, self.standings.leads[self.index]
        ahead = sorted(np.flatnonzero(rivals[self.index]), key=lambda rival: -leads[rival])
        named = [
            f"{standings.names[rival]} by {leads[rival]:.0f} ± {Z_95 * standings.errors[self.index, rival]:.0f} points"
            for rival in ahead[: min(standings.policy.keep_top, _RIVALS_NAMED)]
        ]
        return ", ".join(named) + (f" and {len(ahead) - len(named)} more" if len(ahead) > len(named) else "")

    def _evidence(self) -> str:
        standings, rating, index = self.standings, self.rating, self.index
        if self.contender.unranked:
            return self.contender.unranked
        if lack := shortfall(self.contender, standings.policy):
            return lack
        if rating is None or not standings.rated[index]:
            return f"it has {standings.battles[index]:,} of the {standings.policy.min_battles:,} battles needed"
        return (
            f"rated {rating.rating:.0f} ({rating.low:.0f} to {rating.high:.0f}) after "
            f"{counted(rating.num_battles, 'battle')}, with {counted(standings.ahead[index].sum(), 'rival')} ahead "
            f"and {standings.better[index].sum()} confidently better"
        )
