"""One level of a latency curve: a fixed number of clients, each of which sends again as soon as it is answered."""

import math
import queue
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tiltyard.errors import Overloaded, TiltyardError, TransientError
from tiltyard.submission.scores.measurements import LatencyLevel, Workload

MAX_ERROR_SHARE = 0.1
LEAST_SAMPLES = 6  # fewer say too little about the spread to stop on

Tolerance = Callable[[float], float]  # the standard error, in seconds, that will do for a mean


@dataclass(frozen=True)
class RequestOutcome:
    number: int
    seconds: float
    error: Exception | None = None


class Clients:
    """Requests in flight. A level reads no clock but their outcomes, so it can also run in simulated time."""

    def __init__(self, request: Callable[[], object]) -> None:
        self._request = request
        self._outcomes: queue.SimpleQueue[RequestOutcome] = queue.SimpleQueue()

    def send(self, number: int) -> None:
        # A daemon, so that a task that is stopped does not wait for a server that hangs.
        threading.Thread(target=self._run, args=(number,), name="load", daemon=True).start()

    def wait(self) -> RequestOutcome:
        """For the next request to end."""
        return self._outcomes.get()

    def _run(self, number: int) -> None:
        sent, failure = time.perf_counter(), None
        try:
            self._request()
        except Exception as error:
            failure = error
        self._outcomes.put(RequestOutcome(number, time.perf_counter() - sent, failure))


class Level:
    def __init__(self, clients: Clients, batch_size: int, most_samples: int) -> None:
        self._clients, self.batch_size, self._most_samples = clients, batch_size, most_samples
        self._seconds: dict[int, float] = {}  # of the measured requests, by their number
        self._failed_seconds = 0.0
        self._errors: list[str] = []
        self.sent = 0
        self.refused = False

    def measure(self, tolerance: Tolerance | None = None) -> None:
        """Add samples until the mean has settled or the cap is reached. Without a tolerance, go to the cap.

        The first wave meets an idle server and is not measured. Unmeasured requests hold the concurrency until the
        last measured one is answered. Which are measured is decided as they are sent: taking the first to end would
        favour the quick ones.
        """
        in_flight: set[int] = set()
        measured: set[int] = set()
        settled = self.is_settled(tolerance)
        first_wave = range(self.sent, self.sent + self.batch_size) if self.batch_size > 1 else range(0)
        while measured or not settled:
            while len(in_flight) < self.batch_size:
                has_room = len(self._seconds) + len(measured) < self._most_samples
                if has_room and not settled and self.sent not in first_wave:
                    measured.add(self.sent)
                in_flight.add(self.sent)
                self._clients.send(self.sent)
                self.sent += 1
            outcome = self._clients.wait()
            in_flight.remove(outcome.number)
            self._note(outcome, outcome.number in measured)
            if self.refused:
                break
            if outcome.number in measured:
                measured.remove(outcome.number)
                settled = self.is_settled(tolerance)
        for _ in in_flight:  # the next level must meet an idle server
            self._note(self._clients.wait(), is_measured=False)

    def is_settled(self, tolerance: Tolerance | None) -> bool:
        if len(self._seconds) >= self._most_samples:
            return True
        if tolerance is None or len(self._seconds) < max(LEAST_SAMPLES, 2 * self.batch_size):
            return False
        seconds = self._in_order()
        error = standard_error(seconds, self.batch_size)
        return error is not None and error <= tolerance(statistics.fmean(seconds))

    def summary(self, workload: Workload) -> LatencyLevel:
        seconds = self._in_order()
        # Answers over the clients' own time. Counting in a window would jump when a batch ends all at once.
        throughput = self.batch_size * len(seconds) / (sum(seconds) + self._failed_seconds)
        p50, p90, p99 = np.percentile(seconds, [50, 90, 99]).tolist()
        return LatencyLevel(
            batch_size=self.batch_size,
            throughput=throughput,
            tokens_per_second=throughput * workload.output_tokens * workload.best_of,
            latency_mean=statistics.fmean(seconds),
            latency_standard_error=standard_error(seconds, self.batch_size),
            latency_p50=p50,
            latency_p90=p90,
            latency_p99=p99,
            samples=len(seconds),
            errors=len(self._errors),
        )

    def _in_order(self) -> list[float]:
        return [self._seconds[number] for number in sorted(self._seconds)]

    def _note(self, outcome: RequestOutcome, is_measured: bool) -> None:
        if outcome.error is None:
            if is_measured:
                self._seconds[outcome.number] = outcome.seconds
        elif not isinstance(outcome.error, TransientError):
            raise outcome.error
        elif self.refused or isinstance(outcome.error, Overloaded):
            self.refused = True
        else:
            self._errors.append(str(outcome.error))
            if is_measured:
                self._failed_seconds += outcome.seconds
            if len(self._errors) > max(1, MAX_ERROR_SHARE * max(self.sent, self._most_samples)):
                raise TiltyardError(
                    f"{len(self._errors)} of {self.sent} requests failed at batch size {self.batch_size}: "
                    f"{self._errors[0]}"
                )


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
