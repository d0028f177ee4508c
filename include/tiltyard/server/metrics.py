"""One server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 4, 5, 7.5, 10, 20, 40, 80)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("tiltyard_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "tiltyard_request_seconds", "Time to answer, waiting too.", ["route"], buckets=SECONDS, registry=registry
        )
        self.in_flight = Gauge("tiltyard_requests_in_flight", "Requests running or waiting.", registry=registry)
        self.input_tokens = Counter("tiltyard_input_tokens", "Tokens of prompts.", registry=registry)
        self.output_tokens = Counter("tiltyard_output_tokens", "Tokens of all candidates.", registry=registry)
        self.reused_tokens = Gauge("tiltyard_reused_tokens", "Prompt tokens from the prefix cache.", registry=registry)
        self.queue_seconds = Histogram(
            "tiltyard_queue_seconds", "Time before the engine took a request.", buckets=SECONDS, registry=registry
        )
        self.engine_seconds = Histogram(
            "tiltyard_engine_seconds", "Time that the engine took.", buckets=SECONDS, registry=registry
        )
