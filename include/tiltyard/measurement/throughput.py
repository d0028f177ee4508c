"""Requests a second at a latency target, read from a latency curve, and whether a later curve is slower."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from scipy.special import stdtrit

from tiltyard.submission.scores.measurements import LatencyLevel
from tiltyard.submission.scores.results import Throughput

TARGET_SECONDS = 3.7
REGRESSION_CONFIDENCE = 0.99  # one-sided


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


def throughput_at(levels: Sequence[LatencyLevel], target_seconds: float = TARGET_SECONDS) -> Throughput:
    """The figure as the record stores it."""
    if not levels:
        return Throughput(None, "no level was measured")
    if found := estimate_throughput(levels, target_seconds):
        if (margin := found.margin()) is None:
            return Throughput(round(found.value, 2), None)
        low, high = max(0, math.floor(100 * (found.value - margin))), math.ceil(100 * (found.value + margin))
        return Throughput(round(found.value, 2), None, low / 100, high / 100)
    below, above = bracket(levels, target_seconds)
    if above:
        return Throughput(None, f"{_describe(above, 'smallest')}, already over {target_seconds:g} s")
    assert below
    return Throughput(None, f"{_describe(below, 'largest')}, still under {target_seconds:g} s")


def estimate_throughput(levels: Sequence[LatencyLevel], target_seconds: float = TARGET_SECONDS) -> Estimate | None:
    """The batch size at which mean latency reaches the target, divided by the target (Little's law). Not rounded."""
    below, above = bracket(levels, target_seconds)
    if above is None:
        return None
    if below is None:
        return Estimate(above.batch_size / target_seconds) if above.latency_mean == target_seconds else None
    rise, run = above.latency_mean - below.latency_mean, above.batch_size - below.batch_size
    way = (target_seconds - below.latency_mean) / rise
    # The delta method: an error in either mean moves the crossing by its weight over the slope.
    scale = run / rise / target_seconds
    return Estimate.from_levels(
        (below.batch_size + way * run) / target_seconds, [((1 - way) * scale, below), (way * scale, above)]
    )


def bracket(levels: Sequence[LatencyLevel], target_seconds: float) -> tuple[LatencyLevel | None, LatencyLevel | None]:
    """The levels on either side of the target. Of several crossings the first counts, as it promises least."""
    below = None
    for level in sorted(levels, key=lambda each: each.batch_size):
        if level.latency_mean >= target_seconds:
            return below, level
        below = level
    return below, None


def _describe(level: LatencyLevel, extreme: str) -> str:
    return f"mean latency is {level.latency_mean:.2f} s at the {extreme} batch size measured ({level.batch_size})"


def regression(before: Sequence[LatencyLevel], after: Sequence[LatencyLevel], share: float) -> str | None:
    """A sentence with both figures, if the slowdown exceeds both the share and the noise."""
    old, new = estimate_throughput(before), estimate_throughput(after)
    if old and new:
        if not _is_real(old.value - new.value, old, new, share):
            return None
        return (
            f"Throughput at {TARGET_SECONDS:g} s fell by {1 - new.value / old.value:.0%} since the last profile, "
            f"from {old.value:.2f} to {new.value:.2f} requests a second."
        )
    shared = {level.batch_size for level in before} & {level.batch_size for level in after}
    if not shared:
        return None
    old, new = _mean_latency(before, shared), _mean_latency(after, shared)
    if not _is_real(new.value - old.value, old, new, share):
        return None
    sizes = f"batch size{'s' if len(shared) > 1 else ''} {', '.join(map(str, sorted(shared)))}"
    return (
        f"Mean latency at {sizes} rose by {new.value / old.value - 1:.0%} since the last profile, "
        f"from {old.value:.2f} s to {new.value:.2f} s."
    )


def _mean_latency(levels: Sequence[LatencyLevel], sizes: set[int]) -> Estimate:
    weighted = [(1 / len(sizes), level) for level in levels if level.batch_size in sizes]
    return Estimate.from_levels(statistics.fmean(level.latency_mean for _, level in weighted), weighted)


def _is_real(slowdown: float, old: Estimate, new: Estimate, share: float) -> bool:
    if new.parts is None:
        return False
    # A stored profile without standard errors is taken to be as noisy as the new one.
    noise = Estimate(slowdown, (old.parts or new.parts) + new.parts).margin(REGRESSION_CONFIDENCE)
    return noise is not None and slowdown > max(share * old.value, noise)
