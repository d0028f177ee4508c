"""Standard errors of mean latencies, and of figures that are made from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from tiltyard.submission.scores.measurements import LatencyLevel


def standard_error(seconds: Sequence[float], batch_size: int) -> float | None:
    """Of the mean of latencies in the order sent.

    Requests that are in the server together delay each other, so their covariance counts. It never narrows the error.
    """
    count = len(seconds)
    if count < 2:
        return None
    deviations = np.subtract(seconds, sum(seconds) / count)
    shared = sum(deviations[lag:] @ deviations[:-lag] for lag in range(1, min(batch_size, count // 2)))
    return math.sqrt((deviations @ deviations + 2 * max(0, shared)) / (count - 1) / count)


@dataclass(frozen=True)
class Estimate:
    value: float
    # The variance that each level adds, with its degrees of freedom. None when a level's error is unknown.
    parts: tuple[tuple[float, int], ...] | None = None

    @classmethod
    def from_levels(cls, value: float, weighted: Sequence[tuple[float, LatencyLevel]]) -> Self:
        """A figure that moves by each weight when that level's mean moves by a second."""
        parts = []
        for weight, level in weighted:
            if level.latency_standard_error is None or level.samples is None:
                return cls(value)
            parts.append(((weight * level.latency_standard_error) ** 2, level.samples - 1))
        return cls(value, tuple(parts))

    def margin(self, quantile: float = 0.975) -> float | None:
        """From Student's t, with Satterthwaite's degrees of freedom. The default is half of a 95% interval."""
        if self.parts is None:
            return None
        total = sum(variance for variance, _ in self.parts)
        if total == 0:
            return 0
        freedom = 1 / sum((variance / total) ** 2 / degrees for variance, degrees in self.parts)
        return float(stdtrit(freedom, quantile)) * math.sqrt(total)
