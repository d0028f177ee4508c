"""Requests a second at a latency target, read from a latency curve."""

import math
from collections.abc import Sequence

from tiltyard.measurement.uncertainty import Estimate
from tiltyard.submission.scores.measurements import LatencyLevel
from tiltyard.submission.scores.results import Throughput

TARGET_SECONDS = 3.7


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
