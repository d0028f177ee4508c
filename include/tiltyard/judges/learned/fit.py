"""Ridge Bradley-Terry fits, and the folds that choose among them and test them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from tiltyard.judges.learned.features import Floats
from tiltyard.judges.learned.sample import Sample

Flags = NDArray[np.bool_]

FOLDS = 10
PENALTIES = (1_000, 100, 30, 10, 3, 1, 0.3, 0.1)
_STEPS = 25


class Solver:
    """Fits many weightings of the same rows at once, so that hundreds of fits cost a few matrix products.

    Each row is a winner's features less a loser's. The steps are Newton's with momentum, under a bound on the curvature
    that holds for every subset of the rows. That bound is the same whichever reply won, so it gives away no label.
    """

    def __init__(self, rows: Floats, weights: Floats) -> None:
        self._weights = weights.astype(np.float32)[:, None]
        rows = rows.astype(np.float32, copy=False)
        # A few rows span few directions, and the fit needs no others.
        span = np.linalg.qr(rows.T)[0] if len(rows) < rows.shape[1] else np.eye(rows.shape[1], dtype=np.float32)
        within = rows @ span
        curvature, axes = np.linalg.eigh((within * self._weights).T @ within / 4)
        self._curvature, self._axes, self._rows = curvature.clip(0)[:, None], span @ axes, within @ axes

    def fit(self, used: Flags, penalty: float | Floats, start: Floats | None = None, steps: int = _STEPS) -> Floats:
        """A column of coefficients for each column of `used`, which marks the rows to learn from."""
        weights, penalty = self._weights * used, np.asarray(penalty, np.float32)
        now = before = (
            np.zeros((len(self._curvature), used.shape[1]), np.float32) if start is None else self._axes.T @ start
        )
        for step in range(steps):
            ahead = now + step / (step + 3) * (now - before)
            slope = self._rows.T @ (weights * (1 - np.tanh(self._rows @ ahead / 2))) / 2 - penalty * ahead
            before, now = now, ahead + slope / (self._curvature + penalty)
        return self._axes @ now


@dataclass(frozen=True)
class Choice:
    mix: int  # which of the sets of rows it learns from
    penalty: float


class Validation:
    """Nested folds. Each fold's penalty and mix are chosen on the other nine, so its votes test the choice too.

    The votes are the first rows. Each of the `mixes` marks rows to learn from, and the first marks the votes alone.
    """

    def __init__(self, rows: Floats, weights: Floats, prompts: NDArray[np.intp], mixes: Sequence[Flags]) -> None:
        self._prompts, self._mixes, self._folds = prompts, mixes, prompts % FOLDS
        self._votes, self._sample = rows[mixes[0]], Sample(weights[mixes[0]], prompts[mixes[0]])
        self._vote_folds = self._folds[mixes[0]]
        self._solvers = [Solver(rows[mix], weights[mix]) for mix in mixes]
        tried = np.array([self._try(mix) for mix in range(len(mixes))])  # by mix, penalty, other fold left out, vote
        self._chosen = [self._choose(tried[:, :, fold], self._vote_folds != fold) for fold in range(FOLDS)]
        plain = tried[:, :, self._vote_folds, np.arange(len(self._votes))]
        self.choice = self._choose(plain, np.ones(len(self._votes), bool))
        self.margins = np.empty(len(self._votes))  # by which each vote's winner leads, held out
        for fold, choice in enumerate(self._chosen):
            held = self._vote_folds == fold
            self.margins[held] = plain[choice.mix, PENALTIES.index(choice.penalty), held]

    def with_fewer(self, share: float) -> tuple[int, Floats]:
        """How many votes each fold learns from when it has this share of its prompts, and the margins then."""
        count = self._prompts.max() + 1
        kept = np.random.default_rng(0).permutation(count)[self._prompts] < share * count
        margins = np.empty(len(self._votes))
        penalties = np.array([choice.penalty for choice in self._chosen])
        for mix in {choice.mix for choice in self._chosen}:
            used = (kept[:, None] & (self._folds[:, None] != np.arange(FOLDS)))[self._mixes[mix]]
            fitted = self._solvers[mix].fit(used, penalties, steps=2 * _STEPS)
            held = np.array([choice.mix == mix for choice in self._chosen])[self._vote_folds]
            margins[held] = (self._votes @ fitted)[held, self._vote_folds[held]]
        return round(kept[self._mixes[0]].sum() * (1 - 1 / FOLDS)), margins

    def _try(self, mix: int) -> Floats:
        """For each penalty and fold, every vote's margin by a fit that saw neither that fold nor the vote's own."""
        one, other = np.array(list(combinations_with_replacement(range(FOLDS), 2))).T
        column = np.empty((FOLDS, FOLDS), np.intp)
        column[one, other] = column[other, one] = np.arange(len(one))
        folds = self._folds[self._mixes[mix], None]
        used, fitted, margins = (folds != one) & (folds != other), None, []
        for penalty in PENALTIES:
            fitted = self._solvers[mix].fit(used, penalty, fitted)
            margins.append((self._votes @ fitted)[np.arange(len(self._votes)), column[:, self._vote_folds]])
        return np.array(margins)

    def _choose(self, margins: Floats, among: Flags) -> Choice:
        """More sources must beat fewer by a standard error."""
        sample, losses = self._sample.among(among), log_loss(margins[:, :, among])
        penalties, best = (losses @ sample.weights).argmin(1), 0
        for mix in range(1, len(losses)):
            gain = sample.mean(losses[best, penalties[best]] - losses[mix, penalties[mix]])
            best = mix if gain.value > gain.error else best
        return Choice(best, PENALTIES[penalties[best]])


def fit_all(rows: Floats, weights: Floats, penalty: float) -> Floats:
    return Solver(rows, weights).fit(np.ones((len(rows), 1), bool), penalty, steps=8 * _STEPS)[:, 0]


def log_loss(margins: Floats) -> Floats:
    return np.logaddexp(0, -margins)


def hits(margins: Floats) -> Floats:
    """A tie is half right."""
    return (np.sign(margins) + 1) / 2
