"""One server's Prometheus metrics."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 4, 5, 7.5, 10, 20, 40, 80)
_IS_PROBE = ContextVar("is_probe", default=False)


class Metrics:
    def __init__(self, *, of_process: bool = True) -> None:
        self.registry = registry = CollectorRegistry()
        if of_process:
            ProcessCollector(registry=registry)
        self.requests = Counter("tiltyard_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "tiltyard_request_seconds", "Time to answer, waiting too.", ["route"], buckets=SECONDS, registry=registry
        )
        self.in_flight = Gauge("tiltyard_requests_in_flight", "Requests running or waiting.", registry=registry)
        self.waiting = Gauge("tiltyard_requests_waiting", "Requests that wait for the engine.", registry=registry)
        self.input_tokens = Counter("tiltyard_input_tokens", "Tokens of prompts.", registry=registry)
        self.output_tokens = Counter("tiltyard_output_tokens", "Tokens of all candidates.", registry=registry)
        self.reused_tokens = Gauge("tiltyard_reused_tokens", "Prompt tokens from the prefix cache.", registry=registry)
        self.queue_seconds = Histogram(
            "tiltyard_queue_seconds", "Time before the engine took a request.", buckets=SECONDS, registry=registry
        )
        self.first_token_seconds = Histogram(
            "tiltyard_first_token_seconds", "The engine's time to begin a stream.", buckets=SECONDS, registry=registry
        )
        self.engine_seconds = Histogram(
            "tiltyard_engine_seconds", "Time that the engine took.", buckets=SECONDS, registry=registry
        )

    @property
    def traffic(self) -> "Metrics":
        """Where the present request is counted."""
        return _UNREAD if _IS_PROBE.get() else self


_UNREAD = Metrics(of_process=False)


@contextmanager
def probing(is_probe: bool = True) -> Iterator[None]:
    """The platform's own checks that a server answers are not traffic."""
    token = _IS_PROBE.set(is_probe)
    try:
        yield
    finally:
        _IS_PROBE.reset(token)
