"""The span of one request to a model, by OpenTelemetry's GenAI conventions."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from tiltyard import tracing
from tiltyard.router.answer import Answer, Document
from tiltyard.router.route import Route

# Without the stop words, which are an app's texts.
_NUMBERS = ("max_tokens", "temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed")


@contextmanager
def model_span(route: Route, body: Document, answer: Answer) -> Iterator[None]:
    if not tracing.is_recording():
        yield
        return
    operation, hosted = "chat" if "messages" in body else "text_completion", route.hosted
    model, started = hosted.endpoint.model if hosted else route.submission_id, time.monotonic()
    address = urlsplit(hosted.endpoint.base_url if hosted else route.endpoint or "")
    asked = {f"gen_ai.request.{name}": body.get(name) for name in _NUMBERS} | {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": hosted.provider if hosted else "tiltyard",
        "gen_ai.request.model": model,
        "gen_ai.request.choice.count": body.get("n"),
        "gen_ai.request.stream": answer.listener is not None,
        "server.address": address.hostname,
        "server.port": address.port or (443 if address.scheme == "https" else 80),
    }
    with tracing.span(f"{operation} {model}", asked, is_call=True):
        try:
            yield
        finally:
            tracing.note(_answered(answer, started))


def _answered(answer: Answer, started: float) -> Document:
    usage, begun_at = answer.fields.get("usage") or {}, answer.begun_at if answer.listener else None
    reasons = [reason for choice in answer.choices.values() if (reason := choice.get("finish_reason"))]
    return {
        "gen_ai.response.finish_reasons": reasons or None,
        "gen_ai.response.time_to_first_chunk": begun_at and begun_at - started,
        "gen_ai.usage.input_tokens": usage.get("prompt_tokens"),
        "gen_ai.usage.output_tokens": usage.get("completion_tokens"),
    }
