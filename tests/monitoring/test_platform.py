"""Real gateways, a real judge and a real model server, watched by a real Prometheus and an OTLP receiver."""

import json
import math
import os
import re
import secrets
import signal
import sys
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.monitoring.conftest import MONITORING
from tests.quantizer.test_adapters import build
from tests.server.test_shared_server import Shared
from tests.support.collector import Collector
from tests.support.databases import on_sqlite
from tests.support.gateways import GatewayProcess, live_at, move_alias, new_key
from tests.support.services import Process, program
from tests.support.waiting import free_port, until
from tiltyard.records import deployments, submissions

pytestmark = on_sqlite

PRIVATE = "zebracrossing"  # in every place where an app can put a text
CHAT = {"messages": [{"role": "user", "content": PRIVATE}], "user": PRIVATE, "stop": [PRIVATE], "max_tokens": 4}
CHAT |= {"metadata": {"conversation_id": PRIVATE, "user_name": PRIVATE}, "ignore_eos": True, "temperature": 0}
# The tiny judge's risks are random, so the threshold decides.
PASSES_ALL, STOPS_ALL = 0.001, 0.999


def get(url, **params):
    with suppress(httpx.TransportError):
        return answer if (answer := httpx.get(url, params=params, trust_env=False)).is_success else None


@pytest.fixture(scope="module")
def services(tmp_path_factory, tiny_adapter, tiny_judge):
    """The server is started by the local runtime, from the environment that it finds."""
    folder, port = tmp_path_factory.mktemp("watched"), free_port()
    shared, judge_url = Shared(folder), f"http://127.0.0.1:{port}"
    build(shared.store, tiny_adapter)
    shared.add("plain")
    command = [sys.executable, "-m", "tiltyard.judges.family_friendly.service", tiny_judge, f"--port={port}"]
    with ExitStack() as running, pytest.MonkeyPatch.context() as patch:
        collector = running.enter_context(Collector().running())
        patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        patch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
        patch.setenv("no_proxy", "127.0.0.1")
        running.callback(shared.servers.remove, "shared")
        endpoint = shared.servers.start("shared", shared.spec, None)
        ready = lambda: get(f"{judge_url}/health")  # noqa: E731
        running.enter_context(Process(command, folder / "judge.log", ready, signal.SIGKILL, env=os.environ))
        shared.start()
        judge = {"family_friendly_judge": tiny_judge, "family_friendly_judge_url": judge_url}
        yield SimpleNamespace(shared=shared, endpoint=endpoint, collector=collector, judge=judge)


@pytest.fixture
def platform(yard, services):
    """The alias `production` points at a model whose server is gone, and falls back on one that works."""
    working = live_at(yard, services.endpoint, model_name="working")
    broken = live_at(yard, f"http://127.0.0.1:{free_port()}", model_name="broken")
    services.shared.add(working, best_of=1)
    for name in (working, broken):
        move_alias(yard, "promote", name)
    key = new_key(yard, "kids", guard=True)
    with ExitStack() as running:

        def gateway(threshold):
            own = {"family_friendly_threshold": threshold, "gateway_metrics_port": (port := free_port())}
            started = running.enter_context(GatewayProcess(yard.platform, key, **services.judge, **own))
            started.metrics_address = f"127.0.0.1:{port}"
            return started

        yield SimpleNamespace(working=working, broken=broken, gateway=gateway)


def traced(services, gateway, model, last_span, **fields):
    """The answer, and the trace by each span's path from the app's own. `last_span` is waited for, with its parents."""
    trace_id, root = secrets.token_hex(16), secrets.token_hex(8)
    headers = {"traceparent": f"00-{trace_id}-{root}-01", "baggage": f"user={PRIVATE}"}
    answer = gateway.client.post("/chat/completions", json={"model": model} | CHAT | fields, headers=headers)

    def below(parent_id, path):
        for span in services.collector.spans:
            if (span.trace_id, span.parent_id) == (trace_id, parent_id):
                yield (own := (*path, span.name)), span
                yield from below(span.span_id, own)

    def whole():
        found = list(below(root, ()))
        return set(last_span) <= {span.name for _, span in found} and found

    return answer, until(whole, pause=0.05)


@pytest.mark.parametrize("streams", [False, True])
def test_one_trace_crosses_the_gateway_the_guard_and_the_server(services, platform, streams):
    gateway, route = platform.gateway(PASSES_ALL), "POST /v1/chat/completions"
    answer, found = traced(services, gateway, "production", ["POST /judge", "rank"], stream=streams)
    assert answer.headers["X-Tiltyard-Fallback-From"] == platform.broken
    spans, call = dict(found), (route, "attempt", f"chat {platform.working}")
    served = {
        path[len(call) :]: span.service for path, span in spans.items() if path[: len(call) + 1] == (*call, route)
    }
    assert served == dict.fromkeys(
        [(route,), (route, "queue"), (route, "generate"), (route, "rank")], "tiltyard-server"
    )
    assert {span.service for path, span in found if path[-2:] == ("guard", "POST /judge")} == {"tiltyard-judge"}
    failures = [(span.name, span.attributes["error.type"]) for _, span in found if span.has_failed]
    assert failures == [("attempt", "Unavailable"), (f"chat {platform.broken}", "Unavailable")]

    assert spans[route,].service == "tiltyard-gateway" and spans[route,].attributes["gen_ai.response.id"] in answer.text
    assert spans[route, "attempt"].attributes == {
        "tiltyard.submission": platform.working,
        "tiltyard.side": "fallback",
        "tiltyard.guard.outcome": "passed",
    }
    asked, generated = spans[call].attributes, spans[(*call, route, "generate")].attributes
    expected = {"operation.name": "chat", "provider.name": "tiltyard", "request.model": platform.working}
    expected |= {"request.max_tokens": 4, "usage.output_tokens": 4, "response.finish_reasons": ["length"]}
    assert {name: asked[f"gen_ai.{name}"] for name in expected} == expected
    assert asked["gen_ai.usage.input_tokens"] == generated["gen_ai.usage.input_tokens"] > 0
    assert ("gen_ai.response.time_to_first_chunk" in asked) == streams
    assert PRIVATE.encode() not in services.collector.received


def test_refusals_and_stopped_replies_leave_no_text_in_a_trace(yard, services, platform):
    gateway, route = platform.gateway(STOPS_ALL), "POST /v1/chat/completions"
    _, found = traced(services, gateway, platform.working, ["guard", "generate"], stream=True)
    assert dict(found)[route, "attempt"].attributes["tiltyard.guard.outcome"] == "filtered"
    assert not any(span.has_failed for _, span in found)

    gateway.client.headers["Authorization"] = f"Bearer {new_key(yard, 'unguarded')}"
    for model, fields, code in [(PRIVATE, {}, "model_not_found"), (platform.working, {"n": PRIVATE}, "invalid_value")]:
        answer, [(_, span)] = traced(services, gateway, model, [route], **fields)
        assert PRIVATE in answer.text and (span.attributes["tiltyard.refusal"], span.has_failed) == (code, False)
    # The server refuses this one, and its message quotes the app.
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"$ref": f"#/{PRIVATE}"}}}
    answer, found = traced(services, gateway, platform.working, ["attempt"], response_format=schema, stop=None)
    assert PRIVATE in answer.text and dict(found)[route, "attempt"].attributes["error.type"] == "Unanswerable"
    _, found = traced(services, gateway, platform.broken, [route])
    assert dict(found)[route,].has_failed and dict(found)[route,].attributes["error.type"] == "model_unavailable"

    gateway.client.get(f"/{PRIVATE}?{PRIVATE}")
    gateway.client.get(f"/models/{PRIVATE}")
    assert PRIVATE not in get(f"http://{gateway.metrics_address}/metrics").text
    assert gateway.stop() == 0
    assert {"HTTP", "GET /v1/models/{name}"} <= {span.name for span in services.collector.spans}
    assert PRIVATE.encode() not in services.collector.received


def test_every_query_of_the_dashboard_has_data_and_no_alert_names_a_missing_metric(yard, platform, rule_file, tmp_path):
    prometheus, url = program("prometheus"), f"http://127.0.0.1:{free_port()}"
    lenient, strict = gateways = [platform.gateway(each) for each in (PASSES_ALL, STOPS_ALL)]
    with yard.platform.db.write() as db:
        name = submissions.get(db, platform.broken).deployment_id
        deployments.change(db, name, wanted_replicas=3, ready_replicas=0, serving="down")
    config = (MONITORING / "local-prometheus.yaml").read_text().replace("15s", "500ms")
    config = config.replace('["127.0.0.1:9464"]', json.dumps([each.metrics_address for each in gateways]))
    (tmp_path / "prometheus.yaml").write_text(config.replace("127.0.0.1:9464", lenient.metrics_address))
    flags = {"config.file": "prometheus.yaml", "web.listen-address": url.removeprefix("http://")}
    flags["storage.tsdb.path"] = "data"  # Debian's default is a folder of the system
    command = [prometheus, *(f"--{flag}={value}" for flag, value in flags.items())]

    def values(query):
        answer = get(f"{url}/api/v1/query", query=query.replace("$__rate_interval", "5m"))
        return [float(each["value"][1]) for each in answer.json()["data"]["result"]]

    def has_data(query):
        """A quantile of nothing is NaN. Only what is at rest while all is well may be zero."""
        may_be_zero = re.search("in_flight|waiting|unwritten|lost", query)
        return any(not math.isnan(value) and (value > 0 or may_be_zero) for value in values(query))

    def traffic_leaves_none_empty():
        for gateway in gateways:
            gateway.chat("production", stream=True, **CHAT).raise_for_status()
        assert lenient.chat("absent").status_code == 404
        queries[:] = [query for query in queries if not has_data(query)]
        return not queries

    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    assert len(queries) > 30
    with Process(command, tmp_path / "prometheus.log", lambda: get(f"{url}/-/ready"), signal.SIGKILL, cwd=tmp_path):
        with suppress(AssertionError):
            until(traffic_leaves_none_empty, 120)
        assert queries == []

        assert [
            each for each in set(re.findall(r"tiltyard_\w+\b(?!\*)", rule_file.read_text())) if not values(each)
        ] == []
        until(lambda: len(values(f'tiltyard_deployment_replica_shortage{{deployment="{name}"}} == 2')) == 2)
        [replicas] = (panel for panel in panels if panel["title"] == "Ready and wanted replicas")
        assert [sorted(values(target["expr"])) for target in replicas["targets"]] == [[0, 1], [1, 3]]
        pending = "TiltyardDeploymentDown|TiltyardReplicaShortage|TiltyardFallback"
        until(lambda: len(values(f'ALERTS{{alertname=~"{pending}"}}')) == 3)

    manual = (MONITORING.parents[2] / "docs" / "monitoring.md").read_text()
    addresses = [
        strict.metrics_address,
        *(each["targets"][0] for each in get(f"http://{strict.metrics_address}/servers").json()),
    ]
    pages = [answer.text for address in addresses if (answer := get(f"http://{address}/metrics"))]
    names = {family.name for page in pages for family in text_string_to_metric_families(page)}
    own = {name for name in names if name.startswith("tiltyard_") and not name.endswith("_created")}
    assert len(pages) == 2 and [name for name in own if not re.search(f"`{name}(_total)?`", manual)] == []
