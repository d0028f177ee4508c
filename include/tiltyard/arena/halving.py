"""Successive halving: each round's battles go to the variants that are left, and the worse half then leaves."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mode
from typing import Any, NamedTuple

import numpy as np

from tiltyard.arena.bradley_terry import gradient_and_curvature
from tiltyard.arena.covariance import Floats
from tiltyard.arena.ratings import POINTS
from tiltyard.arena.tally import Tally
from tiltyard.errors import TiltyardError
from tiltyard.submission.votes.battle import Winner
from tiltyard.submission.votes.study import Fate

Vote = tuple[str, str, Winner]
# Fights about so many battles among these variants. Returns the votes, and the variants that are out, with the causes.
Round = Callable[[list[str], int], tuple[list[Vote], Mapping[str, "Outcome"]]]

FINAL_SHARE = 1 / 8
_SETTING_SD, _OWN_SD = 30 / POINTS, 12 / POINTS  # expected before any battle, of a setting's effect and of the rest
_STEPS = 20
_IN_WORDS: dict[Fate, str] = {
    "won": "won",
    "lost_final": "lost the final",
    "worse_half": "in the worse half after round {figure}",
    "failed": "it failed {figure} requests: {cause}",
    "too_slow": "its median latency is above the limit of {figure:.3g} s",
}


class Outcome(NamedTuple):
    """What became of a variant."""

    fate: Fate
    figure: float = 0  # the round, the failed requests or the latency limit
    cause: str = ""  # of the last failure

    @property
    def is_fault(self) -> bool:
        return self.fate in ("failed", "too_slow")

    def __str__(self) -> str:
        return _IN_WORDS[self.fate].format(figure=self.figure, cause=self.cause)


@dataclass
class Search:
    best: str = ""
    ratings: dict[str, float] = field(default_factory=dict)  # in points, from all rounds
    votes: list[Vote] = field(default_factory=list)
    left: dict[str, Outcome] = field(default_factory=dict)  # why each of the others did


def least_battles(variants: int) -> int:
    return math.ceil(variants * _rounds(variants) / (1 - FINAL_SHARE))


def search(variants: Mapping[str, Mapping[str, Any]], battles: int, fight: Round) -> Search:
    """`variants` has each one's settings. What one battle shows of a setting counts for all that have it."""
    found, alive, names = Search(), list(variants), sorted(variants)
    precision = np.linalg.inv(_prior_covariance([variants[name] for name in names])).astype(float)
    number = 0
    while len(alive) > 1:
        number += 1
        votes, out = fight(alive, (battles - len(found.votes)) // _rounds(len(alive)))
        found.votes += votes
        found.left |= out
        found.ratings = dict(zip(names, (POINTS * _strengths(names, found.votes, precision)).tolist(), strict=True))
        ranked = sorted((name for name in alive if name not in out), key=lambda name: -found.ratings[name])
        alive = ranked[: math.ceil(len(alive) / 2)]
        found.left |= dict.fromkeys(ranked[len(alive) :], Outcome("worse_half", number))
    if not alive:
        raise TiltyardError(f"no variant is left: {mode(found.left.values())}")
    found.best = alive[0]
    return found


def _rounds(variants: int) -> int:
    return math.ceil(math.log2(variants))


def _prior_covariance(settings: Sequence[Mapping[str, Any]]) -> Floats:
    shared = [[sum(one[key] == other[key] for key in one) for other in settings] for one in settings]
    return _SETTING_SD**2 * np.array(shared) + _OWN_SD**2 * np.eye(len(settings))


def _strengths(names: list[str], votes: list[Vote], precision: Floats) -> Floats:
    fought = Tally.from_votes(votes)
    place = np.array([names.index(name) for name in fought.names], dtype=int)
    tally = Tally(
        tuple(names), place[fought.first], place[fought.second], fought.first_wins, fought.second_wins, fought.ties
    )
    strengths = np.zeros(len(names))
    for _ in range(_STEPS):
        gradient, curvature = gradient_and_curvature(tally, strengths)
        step = np.linalg.solve(curvature + precision, gradient - precision @ strengths)
        strengths += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    return strengths
