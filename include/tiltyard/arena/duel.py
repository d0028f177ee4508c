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
    _alone: Counter[Outcome] = field(default_factory=Counter)

    def add(self, conversation: Hashable, left: str, winner: Winner | None, battles: int = 1) -> None:
        """A person's battle has None for its conversation, and counts as one of its own."""
        for counts in (self.totals, self._alone if conversation is None else self._by_conversation[conversation]):
            counts[self.outcome(left, winner)] += battles

    def outcome(self, left: str, winner: Winner | None) -> Outcome:
        if winner is None or winner == "tie":
            return "tied" if winner else "unjudged"
        return "won" if (winner == "left") == (left == self.first) else "lost"

    @property
    def conversations(self) -> int:
        return len(self._by_conversation) + self._alone.total()

    @property
    def battles(self) -> int:
        return self.totals.total()

    def gap(self) -> Gap:
        """With an interval that holds however often it is looked at."""
        return Gap.of_shares(self.shares(unjudged=0), self.shares(unjudged=1))

    def fixed_gap(self) -> Gap:
        """With a narrower interval, for a number of battles that was fixed beforehand."""
        battles = dict(enumerate([each.total() for each in self._by_conversation.values()] + [1] * self._alone.total()))
        least, most = (
            {number: share * battles[number] for number, share in enumerate(self.shares(unjudged))}
            for unjudged in (0, 1)
        )
        share = (sum(least.values()) + sum(most.values())) / 2 / self.battles
        ends = np.clip([share, share_interval(least, battles)[0], share_interval(most, battles)[1]], 0.001, 0.999)
        return Gap(*(POINTS * logit(ends)).tolist())

    def spread(self) -> float:
        """The standard deviation of the conversations' shares."""
        return float(np.std(self.shares()))

    def shares(self, unjudged: float = 0.5) -> list[float]:
        """The first's share of the wins on each conversation, where a battle without a vote gives it `unjudged`."""
        points = {"won": 1.0, "tied": 0.5, "lost": 0.0, "unjudged": unjudged}
        return [
            sum(points[outcome] * count for outcome, count in counts.items()) / counts.total()
            for counts in self._by_conversation.values()
        ] + [points[outcome] for outcome in self._alone.elements()]
