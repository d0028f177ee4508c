"""A judge's ratings as the prior of people's.

A model's strength with people is a slope times its strength with the judge, plus an error of its own. The slope and the
errors' spread are learned from people's votes, and what is left unknown about them widens the intervals.

A learned judge may only be echoing the votes that it trained on, which would then count twice. So those votes count as
people's, and the slope and the spread are learned from how well the others are foretold once they are known. Until
the others show that the judge adds something, it is no prior for a model that has training votes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logsumexp, softmax

from tiltyard.arena.bradley_terry import GroupFit, fit_group, gradient_and_curvature
from tiltyard.arena.covariance import Floats, Sandwich
from tiltyard.arena.tally import Tally

_SLOPE, _SLOPE_SD = 0.5, 1.0  # before any vote
_SPREADS = np.geomspace(0.03, 2.5, 10)  # in natural units: 5 to 430 points
_SPREAD_ODDS = _SPREADS / (1 + (_SPREADS / 0.6) ** 2)
_STEPS = 4
_VOUCHED = np.log(20)  # a judge that adds nothing reaches these odds in at most 5% of arenas, however often it is tried
_ROUNDING = 1e-9


class _Observation(NamedTuple):
    """Near the strengths so far, some votes act as one normal observation of them all."""

    curvature: Floats
    pull: Floats


class _Posterior(NamedTuple):
    evidence: float  # its log
    slope: float
    mean: Floats
    covariance: Floats


def fit_with_judge(group: Tally, people: Tally, untaught: Tally, judge: Tally | None, precision: float) -> GroupFit:
    """`group` has both kinds of votes, and `untaught` is the part of people's that the judge has not trained on.

    A model that the judge has not rated has the usual prior of that precision.
    """
    place, size = {name: index for index, name in enumerate(group.names)}, len(group.names)
    judged, judged_variance, is_judged = np.zeros(size), np.zeros(size), np.zeros(size, dtype=bool)
    strengths, information, dispersion = np.zeros(size), np.zeros(size), 1.0
    if judge:
        fitted, own = fit_group(judge, precision), [place[name] for name in judge.names]
        judged[own], is_judged[own] = fitted.strengths - fitted.strengths.mean(), True
        judged_variance[own], information[own] = fitted.variances(np.ones(len(own))), fitted.information
    voted = np.array([place[name] for name in people.names], dtype=int)
    if people.names:
        fitted = fit_group(people, precision)
        strengths[voted], dispersion = fitted.strengths, _dispersion(fitted)
        information[voted] += fitted.information

    def observe(votes: Tally) -> _Observation:
        own = np.array([place[name] for name in votes.names], dtype=int)
        in_group = replace(votes, names=group.names, first=own[votes.first], second=own[votes.second])
        gradient, curvature = (part / dispersion for part in gradient_and_curvature(in_group, strengths))
        return _Observation(curvature, curvature @ strengths + gradient)

    def with_prior_on(models: NDArray[np.bool_]) -> _Posterior:
        variances = (np.where(models, spread**2 + slope**2 * judged_variance, 1 / precision) for spread in _SPREADS)
        return _mixed([_given_spread(every, taught, judged * models, each) for each in variances])

    slope = _SLOPE
    for _ in range(_STEPS):
        every = observe(people)
        taught = _Observation(*(whole - part for whole, part in zip(every, observe(untaught), strict=True)))
        is_taught = taught.curvature.diagonal() > _ROUNDING
        found = with_prior_on(is_judged & ~is_taught)
        if is_taught.any() and (trusting := with_prior_on(is_judged)).evidence > found.evidence + _VOUCHED:
            found = trusting
        slope, strengths = found.slope, found.mean
    sandwich = Sandwich.without_voters(sparse.eye_array(size), found.covariance)
    return GroupFit(strengths, information, np.eye(size), sandwich)


def _mixed(by_spread: list[_Posterior]) -> _Posterior:
    odds = np.array([each.evidence for each in by_spread]) + np.log(_SPREAD_ODDS)
    shares = softmax(odds)
    slope, mean = float(shares @ [each.slope for each in by_spread]), shares @ [each.mean for each in by_spread]
    covariance = sum(
        share * (each.covariance + np.outer(each.mean - mean, each.mean - mean))
        for share, each in zip(shares, by_spread, strict=True)
    )
    return _Posterior(float(logsumexp(odds)), slope, mean, np.asarray(covariance))


def _dispersion(fitted: GroupFit) -> float:
    """How much more the votes vary than coin flips do: less with ties, more when a voter's are alike."""
    centred = fitted.bread - fitted.bread.mean(axis=0)
    return float(
        np.median(fitted.variances(np.ones(len(centred))) / (centred - centred.mean(axis=1)[:, None]).diagonal())
    )


def _given_spread(every: _Observation, taught: _Observation, judged: Floats, variances: Floats) -> _Posterior:
    """The slope and the evidence rest on what all the votes say beyond the training votes."""
    per_slope, prior = judged / variances, np.diag(1 / variances)
    (before, log_size_before), (after, log_size) = (_inverse(each.curvature + prior) for each in (taught, every))
    certainty = per_slope @ (before - after) @ per_slope + 1 / _SLOPE_SD**2
    mean_before, mean, shift = before @ taught.pull, after @ every.pull, after @ per_slope
    # A judge that disagrees with people is ignored, not read backwards.
    slope = max(float(per_slope @ (mean - mean_before) + _SLOPE / _SLOPE_SD**2) / float(certainty), 0)
    explained = every.pull @ mean - taught.pull @ mean_before + certainty * slope**2
    evidence = (explained - (log_size - log_size_before) - np.log(certainty)) / 2
    return _Posterior(float(evidence), slope, mean + slope * shift, after + np.outer(shift, shift) / certainty)


def _inverse(precision: Floats) -> tuple[Floats, float]:
    """With the log of its determinant. It is diagonal where there are no votes."""
    if np.count_nonzero(precision) == len(precision):
        return np.diag(1 / precision.diagonal()), np.log(precision.diagonal()).sum()
    return np.asarray(np.linalg.inv(precision), float), np.linalg.slogdet(precision)[1]
