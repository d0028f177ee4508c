"""Tells a regression from sampling noise, by asking both models again while an expectation looks suspect.

Where just one of two equal models meets an expectation, either is as likely to be that one. So the odds below are a
fair bet, which ever reaches `n` with a chance of 1/n at most (Ville's inequality). The false alarms that are allowed
are shared among the set's expectations.
"""

import math
from typing import NamedTuple

FALSE_ALARMS = 0.05
LEAST_DRAWS, MOST_DRAWS = 2, 60
_LOST_SHARE = 0.9  # of the draws in which they differ, if it is a regression
_DRAWS_FOR_A_LEAD = 5


class Draws(NamedTuple):
    """Of one expectation. A draw is one reply from each model."""

    total: int = 0
    met: int = 0  # by the new model
    lost: int = 0  # only the old one met it
    won: int = 0  # only the new one did


class RegressionTest(NamedTuple):
    expectations: int
    is_greedy: bool  # both models, so that one draw tells all

    def is_regression(self, draws: Draws) -> bool:
        if self.is_greedy:
            return draws.lost > 0
        odds = draws.lost * math.log(2 * _LOST_SHARE) + draws.won * math.log(2 * (1 - _LOST_SHARE))
        return odds >= math.log(self.expectations / FALSE_ALARMS)

    def needs_a_draw(self, draws: Draws) -> bool:
        if draws.total < (1 if self.is_greedy else LEAST_DRAWS):
            return True
        is_suspect = (draws.lost - draws.won) * _DRAWS_FOR_A_LEAD >= draws.total
        return is_suspect and draws.total < MOST_DRAWS and not self.is_regression(draws)

    def is_passed(self, draws: Draws) -> bool:
        return 2 * draws.met > draws.total and not self.is_regression(draws)
