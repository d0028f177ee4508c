"""The gateway's Prometheus metrics. No label holds anything that a client chose."""

from collections.abc import Iterator
from time import monotonic
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tiltyard.gateway.cache import Cache
from tiltyard.submission.deployment import Serving

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
FRESH_SECONDS = 30


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "tiltyard_gateway", "registry": self.registry}
        timed: dict[str, Any] = own | {"buckets": _SECONDS}
        self.requests = Counter("requests", "Requests that ended.", ["route", "status", "key"], **own)
        self.refusals = Counter("refusals", "Requests that ended with an error.", ["code", "status", "key"], **own)
        self.in_flight = Gauge("in_flight", "Requests being answered.", **own)
        self.tokens = Counter("tokens", "Tokens that models reported.", ["submission", "key", "type"], **own)
        self.seconds = Histogram("model_seconds", "A model's answer.", ["submission"], **timed)
        self.first_token = Histogram("first_token_seconds", "Until a stream's first chunk.", ["submission"], **timed)
        self.failures = Counter("model_failures", "Requests that a model failed.", ["submission"], **own)
        self.fallbacks = Counter("fallbacks", "Chats answered by another than the alias's model.", ["alias"], **own)
        self.guarded = Counter("guarded", "Replies that the guard judged.", ["submission", "outcome"], **own)
        self.judge_seconds = Histogram("judge_seconds", "One call of the family-friendly judge.", **timed)
        self.table_age = Gauge("table_age_seconds", "Since the routes and keys were last read.", **own)
        self.unwritten = Gauge("unwritten", "Completions waiting for the database.", **own)
        self.lost = Counter("lost", "Completions that were never stored.", **own)
        self._live: set[str] = set()

    def drop_departed(self, live: set[str]) -> None:
        """Submissions come and go for as long as a gateway runs, so their series would pile up."""
        for name in self._live - live:
            for metric in (self.tokens, self.seconds, self.first_token, self.failures, self.guarded):
                metric.remove_by_labels({"submission": name})
        self._live = live


class FleetMetrics(Collector):
    """The live models' replicas, from the records. A server could not report that it is idle, dead or without room.

    Every replica of the gateway reports the same, so a query takes their `max`. One whose copy is old reports nothing.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[Metric]:
        if not (snapshot := self._cache.snapshot) or monotonic() > self._cache.read_at + FRESH_SECONDS:
            return
        wanted = _gauge("deployment_wanted_replicas", "Replicas that scaling asks for.", "deployment")
        ready = _gauge("deployment_ready_replicas", "Replicas that answer.", "deployment")
        short = _gauge("deployment_replica_shortage", "Wanted replicas for which the pool has no room.", "deployment")
        state = _gauge("deployment_state", "1 for the state that it is in.", "deployment", "state")
        for each in snapshot.deployments:
            wanted.add_metric([name := each.deployment_id], each.wanted_replicas)
            ready.add_metric([name], each.ready_replicas)
            short.add_metric([name], max(0, each.wanted_replicas - each.replicas))
            for serving in get_args(Serving):
                state.add_metric([name, serving], serving == each.serving)
        models = _gauge("submission_info", "The deployment that a live submission is on.", "submission", "deployment")
        for route in snapshot.table.routes.values():
            models.add_metric([route.submission_id, route.deployment_id or ""], 1)
        yield from (wanted, ready, short, state, models)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"tiltyard_{name}", meaning, labels=labels)
