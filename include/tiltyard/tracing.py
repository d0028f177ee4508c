"""OpenTelemetry spans of the gateway, the model servers and the judge. They hold names, codes and numbers, no texts.

The provider is private, and only those programs start it. So inside Airflow, where the router also runs, nothing here
touches Airflow's provider or its spans.
"""

import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = logging.getLogger(__name__)

Attributes = Mapping[str, Any]  # those that are None are left out

_EXPORTERS = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
}
_FLUSH_SECONDS = 2
_PROPAGATOR = TraceContextTextMapPropagator()  # without baggage, in which an app may put anything
_provider: "TracerProvider | None" = None
_tracer: trace.Tracer | None = None


class Interruption(Exception):
    """It ends work early on purpose, so the spans that it leaves have not failed."""


def start(service: str) -> None:
    """If the standard variables name a collector. A wrong one is logged, as it must not take a model down."""
    global _provider, _tracer
    if not _otlp_variable("ENDPOINT") or _variable("SDK_DISABLED") == "true" or _variable("TRACES_EXPORTER") == "none":
        return
    try:
        _provider = _new_provider(service)
    except (ValueError, OSError, ImportError) as error:
        log.warning("traces are off: %s", error)
    else:
        _tracer = _provider.get_tracer("tiltyard")


def flush() -> None:
    """Before the process ends. The SDK would wait much longer for a collector that is away."""
    if _provider:
        (sending := threading.Thread(target=_provider.force_flush, daemon=True)).start()
        sending.join(_FLUSH_SECONDS)


def request_span(method: str, route: str, headers: Mapping[str, str]) -> AbstractContextManager[None]:
    """Around the answer to a request. It joins the caller's trace, or begins one. `route` is a pattern, not a path."""
    if not _tracer:
        return nullcontext()
    name, attributes = f"{method} {route}", {"http.request.method": method, "http.route": route}
    if not route:
        name, attributes = "HTTP", {"http.request.method": "_OTHER"}
    return _span(_tracer, name, attributes, SpanKind.SERVER, _PROPAGATOR.extract(headers, Context()))


def span(name: str, attributes: Attributes | None = None, *, is_call: bool = False) -> AbstractContextManager[None]:
    """A step of a request, or its call to another service. Work outside a request, such as a probe, has no span."""
    if not (_tracer and is_recording()):
        return nullcontext()
    return _span(_tracer, name, attributes or {}, SpanKind.CLIENT if is_call else SpanKind.INTERNAL)


def is_recording() -> bool:
    """Whether traces are on, and this is a request that the sampler chose."""
    return _tracer is not None and trace.get_current_span().is_recording()


def note(attributes: Attributes) -> None:
    """On the innermost span."""
    if _tracer:
        trace.get_current_span().set_attributes({name: each for name, each in attributes.items() if each is not None})


def note_failure(kind: str) -> None:
    if _tracer:
        note({"error.type": kind})
        trace.get_current_span().set_status(StatusCode.ERROR)


def note_status(status: int) -> None:
    """By the HTTP conventions, a 4xx is the caller's failure and not the server's."""
    note({"http.response.status_code": status})
    if status >= 500:
        note_failure(str(status))


def headers() -> dict[str, str]:
    """With which one of our own services joins the trace."""
    carrier: dict[str, str] = {}
    if _tracer:
        _PROPAGATOR.inject(carrier)
    return carrier


@contextmanager
def _span(
    tracer: trace.Tracer, name: str, attributes: Attributes, kind: SpanKind, parent: Context | None = None
) -> Iterator[None]:
    # An exception's message may quote a chat, so only its class is recorded.
    with tracer.start_as_current_span(name, parent, kind, record_exception=False, set_status_on_exception=False):
        note(attributes)
        try:
            yield
        except Exception as error:
            if not isinstance(error, Interruption | ConnectionError):  # the latter: the client has left
                note_failure(type(error).__name__.lstrip("_"))
            raise


def _new_provider(service: str) -> "TracerProvider":
    """The SDK reads the other variables itself. It is imported late, so that it costs nothing while traces are off."""
    from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if "otlp" not in (_variable("TRACES_EXPORTER") or "otlp"):
        raise ValueError("OTEL_TRACES_EXPORTER must be otlp or none")
    if (protocol := _otlp_variable("PROTOCOL") or "http/protobuf") not in _EXPORTERS:
        raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be {' or '.join(_EXPORTERS)}, not {protocol!r}")
    resource = Resource.create({SERVICE_NAME: service}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(import_module(_EXPORTERS[protocol]).OTLPSpanExporter()))
    return provider


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()


def _otlp_variable(name: str) -> str:
    return _variable(f"EXPORTER_OTLP_TRACES_{name}") or _variable(f"EXPORTER_OTLP_{name}")
