"""Keeps one voter from deciding anything. For a judge's votes, each conversation stands in for a voter."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from tiltyard.arena.bradley_terry import maximise, voter_scores
from tiltyard.arena.ratings import POINTS, PRIOR_SD
from tiltyard.arena.tally import Ballots, Tally

# The most votes that one voter's count for, on a pair and on a model.
PAIR_CAP, MODEL_CAP = 10, 30
_NOTHING = 1e-6  # not 0, so that the pairs stay connected

VoterRow = tuple[str | None, str, str, int, int, int]


def capped_tally(rows: Iterable[VoterRow]) -> Tally:
    """Of rows of (voter, left, right, left wins, right wins, ties). Votes without a voter count in full."""
    named: dict[tuple[str, str, str], list[int]] = {}

    def noting_voters() -> Iterator[tuple[str, str, int, int, int]]:
        for voter, left, right, won, lost, tied in rows:
            if voter is not None and won + lost + tied:
                key, votes = (
                    ((voter, left, right), (won, lost, tied))
                    if left < right
                    else ((voter, right, left), (lost, won, tied))
                )
                named[key] = [sum(pair) for pair in zip(named.get(key, (0, 0, 0)), votes, strict=True)]
            yield left, right, won, lost, tied

    tally = Tally.from_counts(noting_voters())
    if not named:
        return tally
    codes: dict[str, int] = defaultdict(count().__next__)
    place, size = {name: index for index, name in enumerate(tally.names)}, len(tally.names)
    voter, first, second = np.array([(codes[voter], place[one], place[other]) for voter, one, other in named]).T
    pair = np.searchsorted(tally.first * size + tally.second, first * size + second)
    votes = np.array(list(named.values()), dtype=float)
    weight = _capped(voter, first, second, votes.sum(axis=1))
    return replace(tally, ballots=Ballots(voter, pair, votes, np.ones(len(pair)), tuple(codes))).weighted(weight)


def capped_weights(votes: Sequence[tuple[str | None, str, str]]) -> list[float]:
    """What each single vote of (voter, one model, the other) counts for."""
    weights, named = np.ones(len(votes)), [index for index, vote in enumerate(votes) if vote[0] is not None]
    codes: dict[str | None, int] = defaultdict(count().__next__)
    if named:
        weights[named] = vote_weights(*np.array([[codes[name] for name in votes[index]] for index in named]).T)
    return weights.tolist()


def vote_weights(voter: NDArray[np.int64], one: NDArray[np.int64], other: NDArray[np.int64]) -> NDArray[np.float64]:
    """The same, where numbers stand for the voters and the models."""
    first, second = np.minimum(one, other), np.maximum(one, other)
    _, pair = np.unique(first * (second.max() + 1) + second, return_inverse=True)
    _, once, ballot, cast = np.unique_all(voter * len(pair) + pair)
    return _capped(voter[once], first[once], second[once], cast.astype(float))[ballot]


def weighted_as(part: Tally, whole: Tally) -> Tally:
    """Some of the votes of `whole`, each with the weight that it has there. Capped apart, they would weigh more."""
    weights = dict(_ballots(whole))
    return part.weighted(np.array([weights.get(ballot, 0) for ballot, _ in _ballots(part)], dtype=float))


def _ballots(tally: Tally) -> Iterator[tuple[tuple[str, str, str], float]]:
    """Each as its voter and its two models, with its weight."""
    if ballots := tally.ballots:
        columns = ballots.voter, tally.first[ballots.pair], tally.second[ballots.pair], ballots.weight
        for voter, first, second, weight in zip(*(column.tolist() for column in columns), strict=True):
            yield (ballots.voter_names[voter], tally.names[first], tally.names[second]), weight


def _capped(
    voter: NDArray[np.int64], first: NDArray[np.int64], second: NDArray[np.int64], cast: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The weight of one vote, for each voter and pair."""
    on_pair, size = np.minimum(cast, PAIR_CAP), max(first.max(), second.max()) + 1
    _, sides = np.unique(np.concatenate([voter * size + first, voter * size + second]), return_inverse=True)
    on_model = np.bincount(sides, np.tile(on_pair, 2))[sides].reshape(2, -1).max(axis=0)
    return on_pair / cast * np.minimum(MODEL_CAP / on_model, 1)


def without_weightiest_voter(tally: Tally) -> Tally:
    """The voter whose votes pull hardest against the fit then counts for nothing."""
    if (ballots := tally.ballots) is None or not len(ballots.pair):
        return tally
    strengths = maximise(tally, np.full(len(tally.names), (POINTS / PRIOR_SD) ** 2))
    chance = expit(strengths[tally.first] - strengths[tally.second])
    information = tally.per_model(*[tally.battles * chance * (1 - chance)] * 2)
    pull = voter_scores(tally, strengths).power(2) @ (1 / (1 + information))
    return tally.weighted(np.where(ballots.voter == pull.argmax(), _NOTHING, 1) * ballots.weight)


def voters_of(tally: Tally) -> Counter[str]:
    """For each model. A vote without a voter is taken to be someone else's."""
    unnamed = tally.weighted(0).battles.round()
    found = tally.per_model(unnamed, unnamed)
    if ballots := tally.ballots:
        sides = [ballots.voter * len(found) + side[ballots.pair] for side in (tally.first, tally.second)]
        found += np.bincount(np.unique(np.concatenate(sides)) % len(found), minlength=len(found))
    return Counter(dict(zip(tally.names, found.astype(int).tolist(), strict=True)))
