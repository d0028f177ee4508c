"""The gateway's Prometheus metrics. No label holds anything that a client chose."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "tiltyard_gateway", "registry": self.registry}
        self.requests = Counter("requests", "Requests that ended.", ["route", "status", "key"], **own)
        self.in_flight = Gauge("in_flight", "Requests being answered.", **own)
        self.seconds = Histogram("model_seconds", "A model's answer.", ["submission"], buckets=_SECONDS, **own)
        self.failures = Counter("model_failures", "Requests that a model failed.", ["submission"], **own)
        self.fallbacks = Counter("fallbacks", "Chats answered by another than the alias's model.", ["alias"], **own)
        self.guarded = Counter("guarded", "Replies that the guard judged.", ["submission", "outcome"], **own)
        self.table_age = Gauge("table_age_seconds", "Since the routes and keys were last read.", **own)
        self.unwritten = Gauge("unwritten", "Completions waiting for the database.", **own)
        self.lost = Counter("lost", "Completions that were never stored.", **own)
