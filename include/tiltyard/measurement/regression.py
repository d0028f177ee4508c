"""Whether a profile is slower than the one before it, on the same hardware and workload."""

import statistics
from collections.abc import Sequence

from tiltyard.measurement.throughput import TARGET_SECONDS, estimate_throughput
from tiltyard.measurement.uncertainty import Estimate
from tiltyard.submission.scores.measurements import LatencyLevel

CONFIDENCE = 0.99  # one-sided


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
    noise = Estimate(slowdown, (old.parts or new.parts) + new.parts).margin(CONFIDENCE)
    return noise is not None and slowdown > max(share * old.value, noise)
