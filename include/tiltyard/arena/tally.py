"""Battles collapsed to counts per pair of models, which is all that a fit needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tiltyard.errors import InputError
from tiltyard.submission.votes.battle import Winner

_COUNTS = {"left": (1, 0, 0), "right": (0, 1, 0), "tie": (0, 0, 1)}


@dataclass(frozen=True, eq=False)
class Ballots:
    """One entry for each named voter and pair."""

    voter: NDArray[np.int64]  # a number that stands for the voter
    pair: NDArray[np.int64]  # a position among the tally's pairs
    votes: NDArray[np.float64]  # a row each, of the first's wins, the second's wins and the ties
    weight: NDArray[np.float64]  # what each of those votes counts for in the tally
    voter_names: tuple[str, ...] = ()  # by number


@dataclass(frozen=True, eq=False)
class Tally:
    """One entry for each pair that has met. Names and pairs are sorted, so the order of the votes leaves no trace.

    A tally with `style` has one entry for each battle instead, in no order.
    """

    names: tuple[str, ...]
    first: NDArray[np.int64]  # a position in `names`, always below `second`
    second: NDArray[np.int64]
    first_wins: NDArray[np.float64]
    second_wins: NDArray[np.float64]
    ties: NDArray[np.float64]
    ballots: Ballots | None = None  # see `arena.voters`
    style: NDArray[np.float64] | None = None  # a row each, of how the first's reply differs from the second's

    @classmethod
    def from_counts(cls, rows: Iterable[tuple[str, str, int, int, int]]) -> Self:
        """Add up rows of (left, right, left wins, right wins, ties). A pair may repeat, in either order."""
        codes: dict[str, int] = defaultdict(count().__next__)
        coded = ((codes[left], codes[right], won, lost, tied) for left, right, won, lost, tied in rows)
        table = np.fromiter(chain.from_iterable(coded), np.int64).reshape(-1, 5)
        seen = list(codes)
        if (negative := table[(table[:, 2:] < 0).any(axis=1)]).size:
            raise InputError(f"{seen[negative[0, 0]]!r} against {seen[negative[0, 1]]!r} has a negative count.")
        table = table[table[:, 2:].any(axis=1)]
        if (alone := table[table[:, 0] == table[:, 1]]).size:
            raise InputError(f"{seen[alone[0, 0]]!r} is on both sides of a battle.")

        fought = sorted(np.flatnonzero(np.bincount(table[:, :2].ravel())).tolist(), key=seen.__getitem__)
        position = np.zeros(len(seen), np.int64)
        position[fought] = np.arange(len(fought))
        left, right = position[table[:, 0]], position[table[:, 1]]
        pairs, pair = np.unique(np.minimum(left, right) * len(fought) + np.maximum(left, right), return_inverse=True)
        first, second = np.divmod(pairs, len(fought))
        won, lost, tied = table[:, 2:].T
        counts = np.where(left < right, won, lost), np.where(left < right, lost, won), tied
        wins, losses, ties = (np.bincount(pair, column).astype(float) for column in counts)
        return cls(tuple(seen[code] for code in fought), first, second, wins, losses, ties)

    @classmethod
    def from_votes(cls, votes: Iterable[tuple[str, str, Winner]]) -> Self:
        """Add up single votes of (left, right, winner)."""
        return cls.from_counts((left, right, *counts_of(winner)) for left, right, winner in votes)

    @property
    def battles(self) -> NDArray[np.float64]:
        return self.first_wins + self.second_wins + self.ties

    def counts(self) -> Iterator[tuple[str, str, int, int, int]]:
        """The votes as they were cast, in the rows that `from_counts` takes."""
        cast = self.weighted(1)
        columns = (column.round().astype(int).tolist() for column in (cast.first_wins, cast.second_wins, cast.ties))
        for first, second, won, lost, tied in zip(self.first.tolist(), self.second.tolist(), *columns, strict=True):
            yield self.names[first], self.names[second], won, lost, tied

    def weighted(self, weight: NDArray[np.float64] | float) -> Self:
        """With these weights for the ballots in place of theirs. At 1, the counts are those that were cast."""
        if (ballots := self.ballots) is None:
            return self
        change = (weight - ballots.weight)[:, None] * ballots.votes
        won, lost, tied = (
            np.maximum(own + np.bincount(ballots.pair, column, len(own)), 0)
            for own, column in zip((self.first_wins, self.second_wins, self.ties), change.T, strict=True)
        )
        ballots = replace(ballots, weight=weight * np.ones(len(ballots.pair)))
        return replace(self, first_wins=won, second_wins=lost, ties=tied, ballots=ballots)

    def per_model(self, as_first: NDArray[np.float64], as_second: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each model, the sum over its pairs of the value for the side that it is on."""
        size = len(self.names)
        return np.add(np.bincount(self.first, as_first, size), np.bincount(self.second, as_second, size), dtype=float)

    def among(self, members: NDArray[np.bool_]) -> Self:
        """The battles that the marked models had with each other."""
        kept = members[self.first] & members[self.second]
        position = np.cumsum(members) - 1
        if ballots := self.ballots:
            own = kept[ballots.pair]
            pair = (np.cumsum(kept) - 1)[ballots.pair[own]]
            ballots = Ballots(ballots.voter[own], pair, ballots.votes[own], ballots.weight[own], ballots.voter_names)
        return type(self)(
            tuple(self.names[member] for member in np.flatnonzero(members)),
            position[self.first[kept]],
            position[self.second[kept]],
            self.first_wins[kept],
            self.second_wins[kept],
            self.ties[kept],
            ballots,
            None if self.style is None else self.style[kept],
        )


def counts_of(winner: Winner) -> tuple[int, int, int]:
    try:
        return _COUNTS[winner]
    except KeyError:
        raise InputError(f"Unknown winner {winner!r}: use left, right or tie.") from None
