"""Receives spans by OTLP, over HTTP or gRPC, as a collector does."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import grpc
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from tests.support.quick_server import QuickServer


@dataclass(frozen=True)
class Span:
    service: str
    name: str
    trace_id: str
    span_id: str
    parent_id: str
    attributes: dict
    has_failed: bool


def _plain(value):
    held = getattr(value, value.WhichOneof("value"))
    return [_plain(each) for each in held.values] if value.HasField("array_value") else held


def _by_name(attributes):
    return {each.key: _plain(each.value) for each in attributes}


class Collector(QuickServer, trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans, self.received, self.headers = [], b"", {}  # `received` is every byte of every export
        self.app = web.Application()
        self.app.router.add_post("/v1/traces", self._post)

    @contextmanager
    def over_grpc(self):
        server = grpc.server(ThreadPoolExecutor(1))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, server)
        self.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield self
        finally:
            server.stop(0).wait(30)

    def Export(self, request, context):
        self._take(request, dict(context.invocation_metadata()))
        return ExportTraceServiceResponse()

    async def _post(self, request):
        self._take(ExportTraceServiceRequest.FromString(await request.read()), dict(request.headers))
        return web.Response(content_type="application/x-protobuf")

    def _take(self, export, headers):
        self.received, self.headers = self.received + export.SerializeToString(), headers
        for group in export.resource_spans:
            service = _by_name(group.resource.attributes)["service.name"]
            for span in (span for scope in group.scope_spans for span in scope.spans):
                ids = (each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id))
                has_failed = span.status.code == Status.STATUS_CODE_ERROR
                self.spans.append(Span(service, span.name, *ids, _by_name(span.attributes), has_failed))
