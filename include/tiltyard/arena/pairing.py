"""Who meets whom next, and on which conversation."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tiltyard.arena.covariance import Floats
from tiltyard.arena.policy import Contender, Policy
from tiltyard.arena.ratings import Ratings
from tiltyard.arena.standings import Standings
from tiltyard.errors import InputError

_DOUBT_WIDTH = 0.8  # in standard errors from the line between the best `keep_top` and the rest
_LEAST_DOUBT = 0.02  # so that a model that is nearly out still gets the battles that finish its case
_UNCONNECTED_BOOST = 10


def draw_pairs(
    ratings: Ratings,
    contenders: Sequence[Contender],
    policy: Policy,
    count: int,
    rng: np.random.Generator,
    *,
    focus: str | None = None,
) -> list[tuple[str, str]]:
    """`count` pairs of (left, right), or none with fewer than two contenders. With `focus`, it is in every pair."""
    names = [contender.name for contender in contenders]
    if focus is not None and focus not in names:
        raise InputError(f"{focus} is not a live model, so it cannot battle.")
    if len(names) < 2 or count < 1:
        return []
    standings = Standings(ratings, contenders, policy)
    distances = _distances_from_line(standings)
    needs = _needs(standings, distances)
    if focus is not None:
        hosts = np.array([name == focus for name in names], dtype=float)
    else:
        unsettled = standings.unsettled()
        hosts = needs * unsettled if unsettled.any() else np.ones(len(names))
    chances = hosts[:, None] * _opponent_chances(standings, distances, needs)
    pairs = np.column_stack(np.divmod(_spread_draws(chances.ravel(), count, rng), len(names)))
    return [(names[left], names[right]) for left, right in rng.permuted(pairs, axis=1).tolist()]


def _distances_from_line(standings: Standings) -> Floats:
    """By how many standard errors each model trails the rival that it must beat to stay. Negative when it leads."""
    trails = np.divide(
        standings.leads, standings.errors, out=np.zeros_like(standings.leads), where=standings.errors > 0
    )
    place = min(standings.policy.keep_top, len(standings.names))
    return np.sort(np.where(standings.rivals, trails, -np.inf), axis=1)[:, -place]


def _needs(standings: Standings, distances: Floats) -> Floats:
    """A battle is worth most to a model that is near the line and has had few."""
    doubt = np.where(standings.rated, np.exp(-((distances / _DOUBT_WIDTH) ** 2) / 2), 1)
    return (doubt * ~standings.out + _LEAST_DOUBT) / np.maximum(standings.battles, standings.policy.min_battles)


def _opponent_chances(standings: Standings, distances: Floats, needs: Floats) -> Floats:
    """Row i is the chance of each opponent for model i.

    Half of it is kept for the other side of the line, or needy newcomers would only ever meet each other.
    """
    anyone = needs * np.where(standings.connected, 1, _UNCONNECTED_BOOST)
    np.fill_diagonal(anyone, 0)
    outside = distances > 0
    across = anyone * ((outside != outside[:, None]) | ~standings.connected)
    across = np.where(across.any(axis=1, keepdims=True), across, anyone)
    return (anyone / anyone.sum(axis=1, keepdims=True) + across / across.sum(axis=1, keepdims=True)) / 2


def _spread_draws(weights: Floats, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """One draw from each equal slice of the weights, in random order, so that luck leaves no model out of a round."""
    cumulative = np.cumsum(weights)
    spots = (rng.permutation(count) + rng.random(count)) / count
    return np.searchsorted(cumulative / cumulative[-1], spots, side="right")


class Schedule:
    """Which conversation a pair gets next: one that it has had least, and of those one that its models have.

    So it goes through the whole set before any repeats.
    """

    def __init__(self, size: int) -> None:
        self._of_pair: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
        self._of_model: dict[str, NDArray[np.int64]] = defaultdict(lambda: np.zeros(size, np.int64))

    def note(self, model: str, rival: str, number: int, battles: int = 1) -> None:
        self._of_pair[model, rival][number] += battles
        self._of_model[model][number] += battles

    def take(self, one: str, other: str, most_repeats: float) -> int | None:
        met, uses = self._of_pair[one, other], self._of_model[one] + self._of_model[other]
        uses[list(met)] += (uses.max() + 1) * np.fromiter(met.values(), np.int64)
        if met[number := int(uses.argmin())] >= most_repeats:
            return None
        self.note(one, other, number)
        self.note(other, one, number)
        return number
