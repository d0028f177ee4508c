"""A judge's ratings as the prior of people's.

A model's strength with people is a slope times its strength with the judge, plus an error of its own. The slope and the
errors' spread are learned from people's votes, and what is left unknown about them widens the intervals.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import softmax

from tiltyard.arena.bradley_terry import GroupFit, fit_group, gradient_and_curvature
from tiltyard.arena.covariance import Floats, Sandwich
from tiltyard.arena.tally import Tally

_SLOPE, _SLOPE_SD = 0.5, 1.0  # before any vote
_SPREADS = np.geomspace(0.03, 2.5, 10)  # in natural units: 5 to 430 points
_SPREAD_ODDS = _SPREADS / (1 + (_SPREADS / 0.6) ** 2)
_STEPS = 4


def fit_with_judge(group: Tally, people: Tally, judge: Tally | None, precision: float) -> GroupFit:
    """`group` has both kinds of votes. A model that the judge has not rated has the usual prior of that precision."""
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
    people = replace(people, names=group.names, first=voted[people.first], second=voted[people.second])

    slope = _SLOPE
    for _ in range(_STEPS):
        # Near the strengths so far, people's votes act as one normal observation of them all.
        gradient, curvature = (part / dispersion for part in gradient_and_curvature(people, strengths))
        observed = curvature @ strengths + gradient
        variances = (np.where(is_judged, spread**2 + slope**2 * judged_variance, 1 / precision) for spread in _SPREADS)
        fits = [_given_spread(curvature, observed, judged, each) for each in variances]
        evidence, slopes, means, covariances = zip(*fits, strict=True)
        shares = softmax(np.array(evidence) + np.log(_SPREAD_ODDS))
        slope, strengths = float(shares @ slopes), shares @ means
    covariance = sum(
        share * (own + np.outer(mean - strengths, mean - strengths))
        for share, mean, own in zip(shares, means, covariances, strict=True)
    )
    return GroupFit(strengths, information, np.eye(size), Sandwich.without_voters(sparse.eye_array(size), covariance))


def _dispersion(fitted: GroupFit) -> float:
    """How much more the votes vary than coin flips do: less with ties, more when a voter's are alike."""
    centred = fitted.bread - fitted.bread.mean(axis=0)
    return float(
        np.median(fitted.variances(np.ones(len(centred))) / (centred - centred.mean(axis=1)[:, None]).diagonal())
    )


def _given_spread(
    curvature: Floats, observed: Floats, judged: Floats, variances: Floats
) -> tuple[float, float, Floats, Floats]:
    """The log of the evidence for it, the slope, and the strengths' mean and covariance."""
    posterior = curvature + np.diag(1 / variances)
    covariance, pull = np.linalg.inv(posterior), judged / variances
    per_slope = covariance @ pull
    certainty = (judged - per_slope) @ pull + 1 / _SLOPE_SD**2
    # A judge that disagrees with people is ignored, not read backwards.
    slope = max(float(per_slope @ observed + _SLOPE / _SLOPE_SD**2) / float(certainty), 0)
    sizes = np.linalg.slogdet(posterior)[1] + np.log(variances).sum() + np.log(certainty)
    evidence = (observed @ covariance @ observed + certainty * slope**2 - sizes) / 2
    return (
        evidence,
        slope,
        covariance @ observed + slope * per_slope,
        covariance + np.outer(per_slope, per_slope) / certainty,
    )
