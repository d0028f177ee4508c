"""Two models' battles with each other, counted by conversation."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.special import logit

from tiltyard.arena.ratings import POINTS
from tiltyard.arena.sequential import Gap
from tiltyard.evaluation.interval import share_interval
from tiltyard.submission.votes.battle import Winner

Outcome = Literal["won", "lost", "tied", "unjudged"]

MOST_REPEATS = 10  # of a conversation between two models. Further ones would hardly narrow an interval
_TOLERATED_SHARE, _TOLERATED_BY_CHANCE = 0.05, 2


def are_too_many(unjudged: int, battles: int) -> bool:
    return unjudged > _TOLERATED_SHARE * battles + _TOLERATED_BY_CHANCE


@dataclass
class Duel:
    """As the first model sees it. A battle without a vote counts against whichever claim is being tested."""

    first: str
    totals: Counter[Outcome] = field(default_factory=Counter)
    _by_conversation: dict[Hashable, Counter[Outcome]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, conversation: Hashable, left: str, winner: Winner | None, battles: int = 1) -> None:
        for counts in (self.totals, self._by_conversation[conversation]):
            counts[self.outcome(left, winner)] += battles

    def outcome(self, left: str, winner: Winner | None) -> Outcome:
        if winner is None or winner == "tie":
            return "tied" if winner else "unjudged"
        return "won" if (winner == "left") == (left == self.first) else "lost"

    @property
    def conversations(self) -> int:
        return len(self._by_conversation)

    @property
    def battles(self) -> int:
        return self.totals.total()

    def gap(self) -> Gap:
        """With an interval that holds however often it is looked at."""
        return Gap.of_shares(self._shares(unjudged=0), self._shares(unjudged=1))

    def fixed_gap(self) -> Gap:
        """With a narrower interval, for a number of battles that was fixed beforehand."""
        battles = dict(enumerate(counts.total() for counts in self._by_conversation.values()))
        least, most = (
            {number: share * battles[number] for number, share in enumerate(self._shares(unjudged))}
            for unjudged in (0, 1)
        )
        share = (sum(least.values()) + sum(most.values())) / 2 / self.battles
        ends = np.clip([share, share_interval(least, battles)[0], share_interval(most, battles)[1]], 0.001, 0.999)
        return Gap(*(POINTS * logit(ends)).tolist())

    def spread(self) -> float:
        """The standard deviation of the conversations' shares."""
        return float(np.std(self._shares(unjudged=0.5)))

    def _shares(self, unjudged: float) -> list[float]:
        return [
            (counts["won"] + counts["tied"] / 2 + counts["unjudged"] * unjudged) / counts.total()
            for counts in self._by_conversation.values()
        ]
