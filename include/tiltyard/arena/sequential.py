"""The gap between two models, with an interval that holds however often it is looked at.

For each gap that might be the true one, a gambler bets that it is not. A gap is ruled out once the gambler has 40 times
the stake, which by Ville's inequality happens to the true one in at most 2.5% of contests, on each side.

There is one bet on each conversation. A repeat only makes that conversation's outcome more exact, which gives a second
martingale, backwards in time, with the same bound. So with repeats the two together err in at most 5%.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from tiltyard.arena.covariance import Floats
from tiltyard.arena.ratings import POINTS
from tiltyard.submission.votes.study import Verdict

_RULED_OUT = math.log(40)
_BETS = np.array([0.05, 0.1, 0.2, 0.4, 0.8])  # shares of the wealth; the gambler splits the stake among them
_LEAST_SHARE = 0.001  # 1,200 points behind stands for any more
_MOST_CONVERSATIONS = 1e7


@dataclass(frozen=True)
class Gap:
    """In points, by which the first leads."""

    gap: float
    low: float
    high: float

    @classmethod
    def of_shares(cls, at_least: Sequence[float], at_most: Sequence[float]) -> Self:
        """From the first's share of the wins on each conversation. The two differ where a vote is missing."""
        once = np.ones(len(at_least))
        low, high = _least_share(np.array(at_least), once), 1 - _least_share(1 - np.array(at_most), once)
        return cls._in_points((sum(at_least) + sum(at_most)) / 2, len(at_least), low, high)

    @classmethod
    def of_estimate(cls, gap: float, error: float) -> Self:
        """As if from the independent battles that would give this gap and standard error."""
        share = float(expit(gap / POINTS))
        battles = (POINTS / error) ** 2 / (share * (1 - share))
        outcomes, counts = np.array([1.0, 0.0]), battles * np.array([share, 1 - share])
        low, high = _least_share(outcomes, counts), 1 - _least_share(1 - outcomes, counts)
        found = cls._in_points(battles * share, battles, low, high)
        return cls(gap, min(found.low, gap), max(found.high, gap))

    @classmethod
    def _in_points(cls, wins: float, total: float, low: float, high: float) -> Self:
        share = (wins + 0.25) / (total + 0.5)  # finite even if one side won them all
        return cls(*(POINTS * float(logit(each)) for each in (min(max(share, low), high), low, high)))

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


def conversations_needed(margin: float, spread: float) -> int | None:
    """To show that an equal model is within the margin, if its share on a conversation has this standard deviation.

    It is rounded up to two figures, and is None for a margin that no set could show.
    """
    shares, limit = np.array([0.5 - spread, 0.5 + spread]), float(expit(-margin / POINTS))

    def wealth(conversations: float) -> float:
        return _log_wealth(limit, shares, np.full(2, conversations / 2))

    if wealth(_MOST_CONVERSATIONS) <= 0:
        return None
    needed = brentq(wealth, 0, _MOST_CONVERSATIONS)
    step = 10 ** max(0, math.floor(math.log10(needed)) - 1)
    return math.ceil(needed / step) * step


def _log_wealth(share: float, outcomes: Floats, counts: Floats) -> float:
    """Above 0, this share is ruled out as too low."""
    gains = np.log1p(_BETS[:, None] * (outcomes / share - 1)) @ counts
    return float(np.logaddexp.reduce(gains)) - math.log(len(_BETS)) - _RULED_OUT


def _least_share(outcomes: Floats, counts: Floats) -> float:
    if _log_wealth(_LEAST_SHARE, outcomes, counts) <= 0:
        return _LEAST_SHARE
    if _log_wealth(1 - _LEAST_SHARE, outcomes, counts) >= 0:
        return 1 - _LEAST_SHARE
    return brentq(_log_wealth, _LEAST_SHARE, 1 - _LEAST_SHARE, args=(outcomes, counts))
