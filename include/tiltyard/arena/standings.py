"""What the evidence says about each live model. Retirement and pairing both read it, so they cannot disagree."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tiltyard.arena.policy import MIN_VOTERS, Contender, Policy
from tiltyard.arena.ratings import Ratings
from tiltyard.evaluation.interval import exact_interval

Flags = NDArray[np.bool_]

# A rival is confidently better when it passes two one-sided tests. The second is strict because the question is asked
# again after every round, and guards against the mistake that matters: losing a model that was clearly the better one.
_Z_WORSE = 1.645  # the model is worse than the rival
_Z_NOT_MUCH_BETTER = 2.8  # the model is not better than the rival by `_MUCH` points
_MUCH = 10.0
_LEVEL = 1e-6  # a smaller gap is rounding


class Standings:
    """Arrays in the order of the contenders. In a matrix, `[i, j]` describes rival j as model i sees it."""

    def __init__(self, ratings: Ratings, contenders: Sequence[Contender], policy: Policy) -> None:
        self.policy = policy
        self.names = [contender.name for contender in contenders]
        found = [ratings.by_name.get(name) for name in self.names]
        self.battles = np.array([rating.num_battles if rating else 0 for rating in found])
        is_ranked = np.array([not each.unranked and not shortfall(each, policy) for each in contenders], dtype=bool)
        self.rated = is_ranked & (self.battles >= policy.min_battles)
        weights = np.array([np.inf if each.weight is None else each.weight for each in contenders])
        self.capped = self.rated & (np.minimum(self.battles, weights) >= policy.battle_cap)

        self.friendly_at_most = np.array([_friendly_at_most(contender) for contender in contenders])
        self.below_floor = self.friendly_at_most < (policy.family_friendly_floor or 0)
        days = np.array([contender.days_live for contender in contenders])
        self.overdue = ~self.rated & (days >= (np.inf if policy.unrated_days is None else policy.unrated_days))

        # A model that is leaving for another reason takes nobody's place.
        spared = np.array([contender.spared is not None for contender in contenders], dtype=bool)
        self.rivals = (spared | ~(self.below_floor | self.overdue)) & ~np.eye(len(found), dtype=bool)
        self.errors = ratings.difference_errors(self.names)
        self.connected = np.isfinite(self.errors)
        points = np.array([rating.rating if rating else 0.0 for rating in found])
        self.leads = np.where(self.connected, points - points[:, None], 0)

        clear = self.leads > np.maximum(_Z_WORSE * self.errors, _Z_NOT_MUCH_BETTER * self.errors - _MUCH)
        self.ahead = self.rivals & self.rated & (self.leads > _LEVEL)
        self.better = self.ahead & clear
        self.worse = self.rivals & self.rated & clear.T
        # At the cap a plain lead decides, but not a newcomer's: one of many newcomers always leads by luck.
        self.ahead_at_cap = self.better | (self.ahead & self.capped)
        self.outranked = self.rated & self._fill_the_top(self.better)
        self.out_at_cap = self.capped & self._fill_the_top(self.ahead_at_cap)
        self.out = self.below_floor | self.overdue | self.outranked | self.out_at_cap

    def unsettled(self) -> Flags:
        """The models whose own case, or a capped rival's, waits on more of their battles."""
        if len(self.names) < 2:
            return np.zeros(len(self.names), dtype=bool)
        threats = self.rivals & ~self.worse & ~(self.out & ~self.ahead)
        at_risk = self._fill_the_top(threats)
        # The cap ends a model's battles, unless they are needed to connect it.
        cut_off = (threats & self.rated & ~self.connected).any(axis=1)
        waiting = self.capped & ~self.out & self._fill_the_top(self.ahead)
        awaited = (self.ahead & ~self.ahead_at_cap)[waiting].any(axis=0)
        return awaited | (~self.out & (~self.rated | (at_risk & (~self.capped | cut_off))))

    def _fill_the_top(self, rivals: Flags) -> Flags:
        return rivals.sum(axis=1) >= self.policy.keep_top


def shortfall(contender: Contender, policy: Policy) -> str | None:
    """However many its battles are, they say little if they come from few voters or conversations."""
    if contender.voters is not None and contender.voters < MIN_VOTERS:
        return f"it has {contender.voters} of the {MIN_VOTERS} voters needed, its submitter aside"
    if contender.conversations is not None and contender.conversations < policy.min_battles:
        return f"it has been judged on {contender.conversations:,} of the {policy.min_battles:,} conversations needed"
    return None


def _friendly_at_most(contender: Contender) -> float:
    score, samples = contender.family_friendly_score, contender.family_friendly_samples
    return 1.0 if score is None or not samples else contender.family_friendly_high or exact_interval(score, samples)[1]
