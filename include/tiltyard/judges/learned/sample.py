"""Means over weighted votes, with errors that allow for the votes on one prompt being alike."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiltyard.judges.learned.features import Floats

_Z = NormalDist().inv_cdf(0.975)


class Mean(NamedTuple):
    value: float
    error: float  # standard
    margin: float  # of its 95% interval


class Share(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Sample:
    weights: Floats
    prompts: NDArray[np.intp]

    def among(self, chosen: NDArray[np.bool_]) -> "Sample":
        return Sample(self.weights[chosen], self.prompts[chosen])

    def mean(self, values: Floats) -> Mean:
        shares = self.weights / self.weights.sum()
        value = float(shares @ values)
        freedom = max(1, effective_count(np.bincount(self.prompts, shares)) - 1)
        error = math.sqrt((np.bincount(self.prompts, shares * (values - value)) ** 2).sum() * (1 + 1 / freedom))
        return Mean(value, error, error * _student(freedom))

    def share(self, hits: Floats) -> Share:
        mean = self.mean(hits)
        reach = max(mean.margin, 3 / len(hits))  # no miss in n votes still allows 3 in n
        return Share(min(1, mean.value), max(0, mean.value - reach), min(1, mean.value + reach))


def effective_count(weights: NDArray[np.number]) -> float:
    """Kish's: how many equal weights would be as precise."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def _student(freedom: float) -> float:
    """Fisher's series for the quantile of t. The training step's image has no SciPy."""
    return _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
