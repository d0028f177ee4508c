"""The profiling sweep: latency and throughput at several numbers of concurrent clients."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic import BaseModel

from tiltyard.errors import InputError
from tiltyard.measurement.clients import Clients
from tiltyard.measurement.level import Level, Tolerance
from tiltyard.measurement.search import search
from tiltyard.measurement.throughput import TARGET_SECONDS, Throughput, throughput_at
from tiltyard.submission.scores.measurements import LatencyLevel, Workload

log = logging.getLogger(__name__)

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


def sweep(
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

    `on_level` gets all levels so far after each one, and may raise to end the sweep.
    """
    if samples < 1 or (batches is not None and min(batches, default=0) < 1):
        raise InputError("a sweep needs at least one sample and one batch size, each 1 or more")
    warm_up = Level(clients, batch_size=1, most_samples=1)  # a new server's first answer is slow
    warm_up.measure()
    prober = _Prober(clients, workload, samples, on_level)
    if batches is None:
        for seconds in sorted({TARGET_SECONDS, target_seconds}):
            search(prober, seconds, precision)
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
