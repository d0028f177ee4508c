"""The Bradley-Terry fit of one connected group, in natural units: a lead of 1 multiplies the odds of winning by e.

Where the tally has style, a coefficient for each of its columns follows the strengths, and is fitted with them.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from tiltyard.arena.covariance import Floats, Sandwich, solve
from tiltyard.arena.tally import Tally
from tiltyard.errors import InputError, TiltyardError

_MAX_STEPS = 200
_TOLERANCE = 1e-8
_SCANT_BATTLES = 5  # the scatter of this few results says nothing about their variance
_STYLE_PRECISION = 0.01  # a prior so wide that it leaves a gap unknown where style alone could explain it
_BLOCK = 64  # rows at a time, so that no second models-by-models matrix is ever held


@dataclass(frozen=True, eq=False)
class GroupFit:
    """Strengths and their covariance. Only differences of strengths have a meaning."""

    strengths: Floats
    information: Floats  # of each model's own battles: a quarter for an even one, nothing for a foregone one
    bread: Floats  # a row for each model
    sandwich: Sandwich

    def variances(self, weights: Floats) -> Floats:
        """The variance of each strength's distance from the weighted mean of them all."""
        centre, meats = weights / weights.sum() @ self.bread, self.sandwich.meats
        blocks = (self.bread[start : start + _BLOCK] - centre for start in range(0, len(weights), _BLOCK))
        return np.concatenate(
            [np.max([np.einsum("ij,ji->i", block, meat @ block.T) for meat in meats], axis=0) for block in blocks]
        )

    def difference_variances(self, members: list[int]) -> Floats:
        """The variance of the difference between each two of these models."""
        return self.sandwich.difference_variances(self.bread[members] - self.bread[members[0]])


def fit_group(tally: Tally, precision: float) -> GroupFit:
    """Fit with a normal prior of this precision on each strength, or with none at 0. A tie is half a win."""
    if not precision:
        _require_finite_strengths(tally)
    models, styles = len(tally.names), 0 if tally.style is None else tally.style.shape[1]
    prior = np.repeat([precision, _STYLE_PRECISION], [models, styles])
    # With no prior nothing fixes the level, so the first model is held at 0.
    tether = prior if precision else np.eye(1, len(prior))[0]
    strengths = maximise(tally, tether)

    chance = expit(_leads(tally, strengths))
    weights = tally.battles * chance * (1 - chance)
    bread = _invert((curvature := _laplacian(tally, weights, tether)).toarray(order="F"))
    variances = _score_variances(tally, chance, bread)
    sandwich = Sandwich.without_voters(curvature, _laplacian(tally, variances, prior))
    if tally.ballots:
        unnamed, scores = tally.weighted(0).battles / tally.battles, voter_scores(tally, strengths)
        own_voters = scores[np.flatnonzero(np.diff(scores.indptr))]
        sandwich = replace(
            sandwich, unnamed_meat=_laplacian(tally, unnamed * variances, prior), voter_scores=own_voters
        )
    return GroupFit(strengths[:models], tally.per_model(weights, weights), bread[:models], sandwich)


def voter_scores(tally: Tally, strengths: Floats) -> sparse.csr_array:
    """For each named voter and model, how many more wins the voter gave it than the strengths lead one to expect."""
    ballots = tally.ballots
    assert ballots is not None
    first, second = tally.first[ballots.pair], tally.second[ballots.pair]
    expected = ballots.votes.sum(axis=1) * expit(_leads(tally, strengths)[ballots.pair])
    surprise = ballots.weight * (ballots.votes @ [1, 0, 0.5] - expected)
    places = np.tile(ballots.voter, 2), np.concatenate([first, second])
    voters = ballots.voter.max(initial=0) + 1
    scores = sparse.csr_array((np.concatenate([surprise, -surprise]), places), shape=(voters, len(tally.names)))
    if tally.style is None:
        return scores
    of_style = [np.bincount(ballots.voter, surprise * column, voters) for column in tally.style[ballots.pair].T]
    return sparse.hstack([scores, sparse.csr_array(np.column_stack(of_style))], format="csr")


def gradient_and_curvature(tally: Tally, strengths: Floats) -> tuple[Floats, Floats]:
    """Of the log-likelihood, for a fit whose prior ties the models together."""
    chance = expit(strengths[tally.first] - strengths[tally.second])
    surprise = tally.first_wins + tally.ties / 2 - tally.battles * chance
    curvature = _laplacian(tally, tally.battles * chance * (1 - chance), np.zeros(len(strengths)))
    return tally.per_model(surprise, -surprise), curvature.toarray()


def _require_finite_strengths(tally: Tally) -> None:
    """Without a prior, every model needs a chain of wins or ties to every other."""
    forward, backward = tally.first_wins + tally.ties > 0, tally.second_wins + tally.ties > 0
    winners = np.concatenate([tally.first[forward], tally.second[backward]])
    losers = np.concatenate([tally.second[forward], tally.first[backward]])
    graph = sparse.csr_array((np.ones(len(winners)), (winners, losers)), shape=(len(tally.names),) * 2)
    _, tier = connected_components(graph, connection="strong")
    if (across := np.flatnonzero(tier[winners] != tier[losers])).size:
        winner, loser = tally.names[winners[across[0]]], tally.names[losers[across[0]]]
        raise InputError(
            f"These votes need the prior: no chain of wins or ties leads from {loser!r} to {winner!r}, "
            "so the gap between them would be infinite."
        )


def maximise(tally: Tally, tether: Floats) -> Floats:
    """Newton's method, which needs about five steps."""
    battles, score = tally.battles, tally.first_wins + tally.ties / 2

    def loss(strengths: Floats) -> float:
        lead = _leads(tally, strengths)
        return float(battles @ np.logaddexp(0, lead) - score @ lead + tether @ strengths**2 / 2)

    strengths = np.zeros(len(tether))
    for _ in range(_MAX_STEPS):
        chance = expit(_leads(tally, strengths))
        gradient = _per_term(tally, score - battles * chance) - tether * strengths
        step = solve(_laplacian(tally, battles * chance * (1 - chance), tether), gradient, 1e-6)
        # The gain that the step promises, in log-likelihood: unlike the step's length, rounding cannot keep it large.
        if gradient @ step < _TOLERANCE:
            return strengths + step
        # Only a long step can overshoot.
        while np.abs(step).max() > 0.25 and loss(strengths + step) > loss(strengths):
            step /= 2
        strengths = strengths + step
    raise TiltyardError(f"The ratings of {len(tally.names)} models did not converge in {_MAX_STEPS} steps.")


def _score_variances(tally: Tally, chance: Floats, bread: Floats) -> Floats:
    """The variance of each pair's total score.

    Ties make it smaller than a coin's, so it is read from the results. Where a gap is barely known, the fit
    bends to meet them, and three ties or 500 losses would look like certainty; there the coin's variance stands in.
    """
    coin = chance * (1 - chance)
    observed = tally.first_wins * (1 - chance) ** 2 + tally.second_wins * chance**2 + tally.ties * (0.5 - chance) ** 2
    own = bread.diagonal()
    gap_variance = own[tally.first] + own[tally.second] - 2 * bread[tally.first, tally.second]
    doubt = np.minimum(_SCANT_BATTLES * gap_variance / 4, 1)  # n even battles leave a variance of 4 / n
    return doubt * tally.battles * coin + (1 - doubt) * observed


def _leads(tally: Tally, strengths: Floats) -> Floats:
    """Of the first model of each entry."""
    leads = strengths[tally.first] - strengths[tally.second]
    return leads if tally.style is None else leads + tally.style @ strengths[len(tally.names) :]


def _per_term(tally: Tally, values: Floats) -> Floats:
    """For each strength and coefficient, the sum of the entries' values, each times the term's part in its lead."""
    of_models = tally.per_model(values, -values)
    return of_models if tally.style is None else np.concatenate([of_models, values @ tally.style])


def _laplacian(tally: Tally, weights: Floats, diagonal: Floats) -> sparse.csr_array:
    models = np.arange(size := len(tally.names))
    values = np.concatenate([-weights, tally.per_model(weights, weights) + diagonal[:size], -weights])
    # In this order each row's columns come out sorted.
    rows = np.concatenate([tally.second, models, tally.first])
    columns = np.concatenate([tally.first, models, tally.second])
    of_models = sparse.csr_array((values, (rows, columns)), shape=(size, size))
    if tally.style is None:
        return of_models
    border, corner = np.hsplit(np.array([_per_term(tally, weights * column) for column in tally.style.T]), [size])
    return sparse.block_array([[of_models, border.T], [border, corner + np.diag(diagonal[size:])]], format="csr")


def _invert(matrix: Floats) -> Floats:
    """Invert a positive definite, Fortran-ordered matrix in place: at 10,000 models a copy is 800 MB."""
    factor, failed = lapack.dpotrf(matrix, overwrite_a=True)
    if failed:
        raise TiltyardError("The votes are too one-sided to give intervals. Use a stronger prior.")
    inverse, _ = lapack.dpotri(factor, overwrite_c=True)
    for row in range(1, len(inverse)):
        inverse[row, :row] = inverse[:row, row]
    return inverse.T
