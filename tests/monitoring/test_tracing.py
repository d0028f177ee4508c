"""What the standard variables do, and whom traces leave alone."""

import os
import subprocess
import sys

import pytest
from aiohttp import web
from opentelemetry.sdk.trace import TracerProvider

from tests.support.collector import Collector
from tests.support.databases import on_sqlite
from tests.support.gateways import GatewayProcess, new_key
from tests.support.judge_service import BAD_PHRASE, StandInJudge
from tests.support.provider import HOSTED, StandInProvider, chunk, stream
from tests.support.scores import score
from tiltyard import tracing

ONE_REQUEST = """
import sys
from opentelemetry import trace
from tiltyard import tracing

tracing.start("tiltyard-gateway")
with tracing.span("probe"), tracing.request_span("GET", "/route", {}):
    pass
tracing.flush()
assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
print("opentelemetry.sdk.trace.export" in sys.modules)
"""


def one_request(**variables):
    environment = os.environ | {"no_proxy": "127.0.0.1"} | {f"OTEL_{name}": each for name, each in variables.items()}
    command = [sys.executable, "-c", ONE_REQUEST]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=True)


@pytest.fixture
def collector():
    with Collector().running() as running:
        yield running


def test_http_is_the_default_protocol_and_takes_headers_and_a_name(collector):
    own = {"EXPORTER_OTLP_HEADERS": "x-team=blue", "SERVICE_NAME": "chat"}
    one_request(EXPORTER_OTLP_TRACES_ENDPOINT=f"{collector.url}/v1/traces", **own)
    assert [(span.service, span.name) for span in collector.spans] == [("chat", "GET /route")]
    assert collector.headers["x-team"] == "blue"


def test_grpc():
    with Collector().over_grpc() as collector:
        one_request(EXPORTER_OTLP_ENDPOINT=collector.url, EXPORTER_OTLP_PROTOCOL="grpc", EXPORTER_OTLP_HEADERS="a=b")
    assert [span.service for span in collector.spans] == ["tiltyard-gateway"] and collector.headers["a"] == "b"


@pytest.mark.parametrize(
    ("variables", "loads_the_sdk", "warning"),
    [
        ({"EXPORTER_OTLP_ENDPOINT": ""}, False, ""),
        ({"SDK_DISABLED": "TRUE"}, False, ""),
        ({"TRACES_EXPORTER": "none"}, False, ""),
        ({"TRACES_SAMPLER": "traceidratio", "TRACES_SAMPLER_ARG": "0"}, True, ""),
        ({"TRACES_EXPORTER": "zipkin"}, True, "traces are off: OTEL_TRACES_EXPORTER must be otlp or none"),
        ({"EXPORTER_OTLP_PROTOCOL": "http/json"}, True, "must be http/protobuf or grpc, not 'http/json'"),
        ({"BSP_MAX_QUEUE_SIZE": "-1"}, True, "traces are off: max_queue_size"),
    ],
)
def test_nothing_is_sent_when_it_is_off_or_set_up_wrongly(collector, variables, loads_the_sdk, warning):
    done = one_request(**{"EXPORTER_OTLP_ENDPOINT": collector.url} | variables)
    assert (collector.spans, done.stdout) == ([], f"{loads_the_sdk}\n")
    assert warning in done.stderr and bool(done.stderr) == bool(warning)


def test_inside_airflow_its_own_span_is_neither_changed_nor_passed_on():
    with TracerProvider(shutdown_on_exit=False).get_tracer("airflow").start_as_current_span("task") as task:
        with tracing.span("attempt", {"tiltyard.side": "main"}):
            tracing.note_status(503)
            assert tracing.headers() == {} and not tracing.is_recording()
        assert not task.attributes and task.status.is_unset


class ListeningProvider(StandInProvider):
    async def _respond(self, request):
        self.headers = {name.lower() for name in request.headers}
        return await super()._respond(request)


@on_sqlite
def test_a_provider_gets_no_trace_header_and_only_a_broken_stream_fails(yard, collector, monkeypatch):
    async def go_away(case):
        return web.Response(status=500) if "second" in case.texts[0] else None

    with ListeningProvider().running() as provider, StandInJudge().running() as judge:
        provider.add_to(yard, monkeypatch)
        score(yard, job := yard.live(**HOSTED))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        own = {"family_friendly_judge_url": judge.url}
        judge.rule = go_away
        with GatewayProcess(yard.platform, new_key(yard, guard=True), **own) as gateway:
            for later, ending in ((BAD_PHRASE, "content_filter"), ("second", "judge_unavailable")):
                sentences = "What a fine morning it is. ", f"And here is a {later} thing. ", "Good day to you. "
                provider.next_answers = [stream(*(chunk(content=each) for each in sentences), chunk("stop"))]
                answer = gateway.chat(job.submission_id, stream=True)
                assert answer.status_code == 200 and ending in answer.text
            assert gateway.stop() == 0  # which sends the last spans
    assert "authorization" in provider.headers and not provider.headers & {"traceparent", "tracestate", "baggage"}
    stopped, broken = (span for span in collector.spans if span.name == "POST /v1/chat/completions")
    assert {span.trace_id for span in collector.spans if span.has_failed} == {broken.trace_id}
    assert broken.attributes["error.type"] == "judge_unavailable"
    [call] = (span for span in collector.spans if (span.trace_id, span.name) == (stopped.trace_id, "chat chat-1"))
    assert call.attributes["gen_ai.provider.name"] == "acme"
    assert not any(text.encode() in collector.received for text in ("morning", BAD_PHRASE, "Hello"))
