"""What surrounds each route: finding its service, its body, a place in the queue, cancellation and errors."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from tiltyard import tracing
from tiltyard.errors import ContextExceeded, InputError, Overloaded, TiltyardError
from tiltyard.server.fair_queue import Terms
from tiltyard.server.metrics import Metrics, probing
from tiltyard.server.service import ModelService
from tiltyard.server.spec import PROBE_HEADER
from tiltyard.server_events import PATIENT_HEADER, TIMEOUT_HEADER
from tiltyard.validation import brief, explain

BodyT = TypeVar("BodyT", bound=BaseModel)

MAX_BODY_BYTES = 16 * 2**20
_ERROR_CODES = {404: "not_found", 410: "gone", 413: "body_too_large", 429: "overloaded", 503: "not_ready"}
CLIENT_LEFT = 499  # nginx's status, which only the metrics ever see


class Refusal(BaseModel):
    """KServe's and OpenAI's clients read `error`; those of FastAPI services read `detail`."""

    error: str
    detail: str
    code: str
    context_length: int | None = Field(None, description="In tokens, with the code `context_length_exceeded`.")
    retry_after: int | None = Field(None, description="In seconds, with the code `overloaded`. The header has it too.")


def json_body(*choices: type[BaseModel]) -> dict[str, Any]:
    """A route's `openapi_extra`. FastAPI cannot describe a body that the route reads by itself."""
    schemas = [_inlined(schema, schema.pop("$defs", {})) for schema in (body.model_json_schema() for body in choices)]
    schema = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": True, "description": "A null field is unset.", "content": content}}


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    named = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else {}
    return {key: _inlined(value, definitions) for key, value in (named | schema).items() if key != "$ref"}


def error_response(
    status: int, cause: str, context_length: int | None = None, retry_after: float | None = None
) -> JSONResponse:
    code = _ERROR_CODES.get(status, "invalid_request" if status < 500 else "server_error")
    if context_length is not None:
        code = "context_length_exceeded"
    refusal = Refusal(error=cause, detail=cause, code=code, context_length=context_length, retry_after=retry_after)
    headers = {"Retry-After": str(refusal.retry_after)} if retry_after else None
    return JSONResponse(refusal.model_dump(exclude_none=True), status, headers)


def seconds_in(headers: Headers, name: str) -> float | None:
    """None unless the header is a positive number."""
    with suppress(KeyError, ValueError):
        return seconds if (seconds := float(headers[name])) > 0 else None
    return None


def service_in(scope: Scope) -> ModelService | None:
    """That of the variant that the path names, or else of the one that answers at the root."""
    return scope.get("variant") or scope["app"].state.service


def metrics_in(scope: Scope) -> Metrics:
    return scope["variant"].metrics if "variant" in scope else scope["app"].state.metrics


def service_for(request: Request, model: str | None = None) -> ModelService:
    if (service := service_in(request.scope)) is None:
        if request.app.state.roster:
            raise HTTPException(404, "this server answers below /variants/NAME")
        raise HTTPException(503, "the model is still loading")
    if model not in (None, service.spec.name):
        raise HTTPException(404, f"this server serves {service.spec.name!r}, not {brief(model)}")
    return service


async def read_body(request: Request) -> None:
    too_large = HTTPException(413, f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the client left before its body was whole") from None
    request.state.body = body


def read_json(request: Request) -> Any:
    try:
        # Unlike the standard library's, this parser refuses lone surrogates, which no tokenizer takes.
        return from_json(request.state.body, allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f"the body is not valid JSON: {error}") from None


def validate(model: type[BodyT], given: Any) -> BodyT:
    """Null means unset, as OpenAI's clients assume."""
    if not isinstance(given, dict):
        raise InputError(f"expected an object of named fields, not {brief(given)}")
    try:
        return model.model_validate({key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        raise InputError(explain(error)) from None


class ModelRoute(APIRoute):
    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_probe = PROBE_HEADER in (headers := Headers(scope=scope))
        with probing(is_probe), nullcontext() if is_probe else tracing.request_span("POST", self.path, headers):
            await self._handle(scope, receive, send)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Around the whole exchange, as a stream keeps its place until its last event."""
        service, metrics, status = service_in(scope), metrics_in(scope).traffic, 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        started = time.perf_counter()
        try:
            with service.queue.admitted(service.spec.name, _terms(scope, service)) if service else nullcontext():
                await super().handle(scope, receive, noting_status)
            metrics.seconds.labels(self.path).observe(time.perf_counter() - started)
        except Overloaded as error:
            await error_response(429, str(error), retry_after=error.retry_after)(scope, receive, noting_status)
        finally:
            metrics.requests.labels(self.path, status).inc()
            tracing.note_status(status)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def explained(request: Request) -> Response:
            try:
                service_for(request)
                await read_body(request)
                return await _unless_client_leaves(request, handle(request))
            except HTTPException as error:
                return error_response(error.status_code, error.detail)
            except Overloaded:
                raise  # after a wait, and answered as one at the door is
            except ContextExceeded as error:
                return error_response(422, str(error), error.context_length)
            except TiltyardError as error:
                return error_response(422 if isinstance(error, InputError) else 500, str(error))

        return explained


def _terms(scope: Scope, service: ModelService) -> Terms:
    headers = Headers(scope=scope)
    return Terms(seconds_in(headers, TIMEOUT_HEADER) or service.spec.tuning.request_seconds, PATIENT_HEADER in headers)


async def _unless_client_leaves(request: Request, answering: Awaitable[Response]) -> Response:
    """Once the body is read, the only message left to receive is the disconnection."""
    this, has_left = asyncio.current_task(), False
    assert this is not None

    async def watch() -> None:
        nonlocal has_left
        await request.receive()
        has_left = this.cancel()

    watcher = asyncio.create_task(watch())
    try:
        return await answering
    except asyncio.CancelledError:
        if has_left and not this.uncancel():
            return error_response(CLIENT_LEFT, "the client left")
        raise
    finally:
        watcher.cancel()
