"""A latency curve: latency and throughput at several numbers of concurrent clients."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic import BaseModel

from tiltyard.errors import InputError
from tiltyard.measurement.level import Clients, Level, Tolerance
from tiltyard.measurement.throughput import TARGET_SECONDS, Throughput, bracket, estimate_throughput, throughput_at
from tiltyard.submission.scores.measurements import LatencyLevel, Workload

log = logging.getLogger(__name__)

MAX_CLIENTS = 256
MAX_GROWTH = 4  # from one batch size to the next
MAX_GAP = 0.25  # of the lower batch size; a curve is nearly straight over so short a stretch
MAX_STEPS = 40  # a curve that lies flat along the target would never be pinned down
CLEAR_ERRORS = 4  # a mean this many standard errors from the target is plainly on one side of it
# The relative standard error to reach on the throughput, in units of the precision. At 1%, that is 3% in 49 runs of 50.
THROUGHPUT_ERROR = 1.3

OnLevel = Callable[[list[LatencyLevel]], None]


class Curve(BaseModel, frozen=True):
    levels: list[LatencyLevel]  # sorted by batch size
    requests: int  # all that were sent, measured or not
    refused_at: int | None  # the least batch size at which the server answered 429

    def throughput(self, target_seconds: float = TARGET_SECONDS) -> Throughput:
        found = throughput_at(self.levels, target_seconds)
        if self.refused_at and all(level.latency_mean < target_seconds for level in self.levels):
            return replace(found, reason=f"{found.reason}; the server refuses requests at batch size {self.refused_at}")
        return found


def measure_curve(
    clients: Clients,
    workload: Workload,
    *,
    batches: Sequence[int] | None,
    samples: int,
    precision: float,
    target_seconds: float = TARGET_SECONDS,
    on_level: OnLevel | None = None,
) -> Curve:
    """Measure the given batch sizes, or search for 3.7 s and the target. A level takes at most `samples`.

    `on_level` gets all levels so far after each one, and may raise to end the measurement.
    """
    if samples < 1 or (batches is not None and min(batches, default=0) < 1):
        raise InputError("a profile needs at least one sample and one batch size, each 1 or more")
    warm_up = Level(clients, batch_size=1, most_samples=1)  # a new server's first answer is slow
    warm_up.measure()
    prober = _Prober(clients, workload, samples, on_level)
    if batches is None:
        for seconds in sorted({TARGET_SECONDS, target_seconds}):
            _search(prober, seconds, precision)
    else:
        for batch_size in sorted(set(batches)):
            if prober.refused_at is None:
                prober.measure(batch_size, None)
    return Curve(levels=prober.levels, requests=warm_up.sent + prober.sent, refused_at=prober.refused_at)


class _Prober:
    """Keeps every level's samples, so that coming back to one adds to them."""

    def __init__(self, clients: Clients, workload: Workload, samples: int, on_level: OnLevel | None) -> None:
        self._clients, self._workload, self._samples, self._on_level = clients, workload, samples, on_level
        self._levels: dict[int, Level] = {}
        self._summaries: dict[int, LatencyLevel] = {}
        self.refused_at: int | None = None

    @property
    def levels(self) -> list[LatencyLevel]:
        sizes = sorted(self._summaries)
        return [self._summaries[size] for size in sizes if self.refused_at is None or size < self.refused_at]

    @property
    def sent(self) -> int:
        return sum(level.sent for level in self._levels.values())

    def measure(self, batch_size: int, tolerance: Tolerance | None) -> bool:
        """Returns False, having sent nothing, if the level has already settled."""
        level = self._levels.setdefault(batch_size, Level(self._clients, batch_size, self._samples))
        if level.is_settled(tolerance):
            return False
        level.measure(tolerance)
        if level.refused:
            # Its answers came from a server that held fewer requests than the level says, so they are dropped.
            self.refused_at = batch_size
            log.info("Batch size %d: the server refuses requests, which counts as past the target", batch_size)
        else:
            self._summaries[batch_size] = level.summary(self._workload)
            _log(self._summaries[batch_size])
        if self._on_level:
            self._on_level(self.levels)
        return True


def _log(level: LatencyLevel) -> None:
    log.info(
        "Batch size %d: %.2f requests/s, %.0f tokens/s, mean %.2f s, p50 %.2f s, p90 %.2f s, p99 %.2f s "
        "(%d measured, %d failed)",
        level.batch_size,
        level.throughput,
        level.tokens_per_second,
        level.latency_mean,
        level.latency_p50,
        level.latency_p90,
        level.latency_p99,
        level.samples,
        level.errors,
    )


def _search(prober: _Prober, target_seconds: float, precision: float) -> None:
    """For the batch size at which mean latency reaches the target: bracket it, narrow down, then refine."""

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


def _refine(prober: _Prober, below: LatencyLevel, above: LatencyLevel, target_seconds: float, precision: float) -> bool:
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
