"""The gap between two models, with an interval that holds however often it is looked at.

For each gap that might be the true one, a gambler bets that it is not. A gap is ruled out once the gambler has 40 times
the stake, which by Ville's inequality happens to the true one in at most 2.5% of contests, on each side.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from tiltyard.arena.ratings import POINTS
from tiltyard.submission.votes.study import Verdict

_RULED_OUT = math.log(40)
_BETS = np.array([0.05, 0.1, 0.2, 0.4, 0.8])  # shares of the wealth; the gambler splits the stake among them
_OUTCOMES = np.array([1, 0, 0.5])
_LEAST_SHARE = 0.001  # 1,200 points behind stands for any more


@dataclass(frozen=True)
class Gap:
    """In points, by which the first leads."""

    gap: float
    low: float
    high: float

    @classmethod
    def of_battles(cls, wins: float, losses: float, ties: float = 0) -> Self:
        low, high = _least_share(wins, losses, ties), 1 - _least_share(losses, wins, ties)
        share = (wins + ties / 2 + 0.25) / (wins + losses + ties + 0.5)  # finite even if one side won them all
        return cls(*(POINTS * float(logit(each)) for each in (min(max(share, low), high), low, high)))

    @classmethod
    def of_estimate(cls, gap: float, error: float) -> Self:
        """As if from the battles that would give this gap and standard error."""
        share = float(expit(gap / POINTS))
        battles = (POINTS / error) ** 2 / (share * (1 - share))
        found = cls.of_battles(battles * share, battles * (1 - share))
        return cls(gap, min(found.low, gap), max(found.high, gap))

    def verdict(self, margin: float) -> Verdict:
        if self.low > 0:
            return "better"
        if self.low > -margin:
            return "no_worse"
        return "worse" if self.high < 0 else "undecided"

    def is_decided(self, margin: float) -> bool:
        """`no_worse` comes first, so a model that leads by the margin fights on for `better`."""
        verdict = self.verdict(margin)
        return verdict != "undecided" and not (verdict == "no_worse" and self.gap >= margin)


def _least_share(wins: float, losses: float, ties: float) -> float:
    counts = np.array([wins, losses, ties])

    def log_wealth(share: float) -> float:
        gains = np.log1p(_BETS[:, None] * (_OUTCOMES / share - 1)) @ counts
        return float(np.logaddexp.reduce(gains)) - math.log(len(_BETS)) - _RULED_OUT

    if log_wealth(_LEAST_SHARE) <= 0:
        return _LEAST_SHARE
    return 1 - _LEAST_SHARE if log_wealth(1 - _LEAST_SHARE) >= 0 else brentq(log_wealth, _LEAST_SHARE, 1 - _LEAST_SHARE)
