"""The search for the batch size at which mean latency reaches a target: bracket it, narrow down, then refine."""

import math
from collections.abc import Sequence
from typing import Protocol

from tiltyard.measurement.level import Tolerance
from tiltyard.measurement.throughput import bracket, estimate_throughput
from tiltyard.submission.scores.measurements import LatencyLevel

MAX_CLIENTS = 256
MAX_GROWTH = 4  # from one batch size to the next
MAX_GAP = 0.25  # of the lower batch size; a curve is nearly straight over so short a stretch
MAX_STEPS = 40  # a curve that lies flat along the target would never be pinned down
CLEAR_ERRORS = 4  # a mean this many standard errors from the target is plainly on one side of it
# The relative standard error to reach on the throughput, in units of the precision. At 1%, that is 3% in 49 runs of 50.
THROUGHPUT_ERROR = 1.3


class Prober(Protocol):
    refused_at: int | None

    @property
    def levels(self) -> list[LatencyLevel]: ...

    def measure(self, batch_size: int, tolerance: Tolerance) -> bool:
        """Returns False, having sent nothing, if the level has already settled."""


def search(prober: Prober, target_seconds: float, precision: float) -> None:
    def loose(mean: float) -> float:
        return max(precision * mean, abs(mean - target_seconds) / CLEAR_ERRORS)

    # A new sample may move a mean across the target, so each step starts again from the curve as it stands.
    for _ in range(MAX_STEPS):
        below, above = bracket(prober.levels, target_seconds)
        if batch_size := _next_batch_size(prober.levels, target_seconds, prober.refused_at):
            prober.measure(batch_size, loose)
        elif not (below and above and _refine(prober, below, above, target_seconds, precision)):
            return


def _next_batch_size(levels: Sequence[LatencyLevel], target_seconds: float, refused_at: int | None) -> int | None:
    """None when the bracket is narrow enough, or cannot be had."""
    below, above = bracket(levels, target_seconds)
    if below is None:
        return None if above or refused_at else 1
    low = below.batch_size
    if above:
        if above.batch_size - low <= max(1, MAX_GAP * low):
            return None
        # Staying clear of both ends makes every step shrink the bracket, however bent the curve is.
        clearance = max(1, (above.batch_size - low) // 5)
        guess = round(_along(below, above, target_seconds))
        return min(max(guess, low + clearance), above.batch_size - clearance)
    top = min(MAX_CLIENTS, MAX_GROWTH * low)
    if refused_at:
        top = min(top, (low + refused_at) // 2)
    if top <= low:
        return None
    if len(levels) > 1 and levels[-2].latency_mean < below.latency_mean:
        reach = _along(levels[-2], below, target_seconds)
    else:
        reach = top if len(levels) > 1 else low * target_seconds / below.latency_mean
    return min(max(math.ceil(reach), low + max(1, int(MAX_GAP * low))), top)


def _along(first: LatencyLevel, second: LatencyLevel, seconds: float) -> float:
    """The batch size at which the line through two levels has this latency."""
    way = (seconds - first.latency_mean) / (second.latency_mean - first.latency_mean)
    return first.batch_size + way * (second.batch_size - first.batch_size)


def _refine(prober: Prober, below: LatencyLevel, above: LatencyLevel, target_seconds: float, precision: float) -> bool:
    """Add samples at one end of the bracket. Returns False when neither needs or may take any more."""
    if any(prober.measure(end.batch_size, lambda mean: precision * mean) for end in (below, above)):
        return True
    found = estimate_throughput([below, above], target_seconds)
    if found is None or found.parts is None:
        return False
    allowed = (THROUGHPUT_ERROR * precision * found.value) ** 2
    if sum(variance for variance, _ in found.parts) <= allowed:
        return False
    # A shallow curve magnifies the means' errors. Samples in proportion to each end's weight remove them soonest.
    way = (target_seconds - below.latency_mean) / (above.latency_mean - below.latency_mean)
    for end, weight, (variance, _) in zip((below, above), (1 - way, way), found.parts, strict=True):
        if end.latency_standard_error and variance > weight * allowed:
            error = end.latency_standard_error * math.sqrt(weight * allowed / variance)
            if prober.measure(end.batch_size, _fixed(error)):
                return True
    return False


def _fixed(error: float) -> Tolerance:
    return lambda mean: error
