"""What every request passes: its key, the key's rate and its share of the room, CORS and a valid body."""

import asyncio
import logging
import math
import time
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from tiltyard import tracing
from tiltyard.gateway.errors import Refusal, past_the_context
from tiltyard.gateway.http.room import Room
from tiltyard.gateway.state import ARRIVED_AT, GATEWAY, KEY, REFUSAL, Gateway
from tiltyard.records.gateway.keys import Key, hash_of
from tiltyard.server.spec import DROPPED_TURNS_HEADER
from tiltyard.submission.messages import MAX_TEXT
from tiltyard.validation import brief, explain_each, place_of, why_crowded

log = logging.getLogger(__name__)

BodyT = TypeVar("BodyT", bound=BaseModel)

MAX_BODY_BYTES = 2_000_000
BODY_SECONDS = 30
_MOST_ERRORS_READ = 1_000
NOTE_HEADERS = {
    "fallback_from": "X-Tiltyard-Fallback-From",
    "dropped_turns": DROPPED_TURNS_HEADER,
    "dropped_options": "X-Tiltyard-Dropped-Options",
}
_CLIENT_LEFT = 499
_ROUTES = (
    "The routes are GET /v1/models, and POST /v1/chat/completions, /v1/completions, /v1/moderations and /v1/feedback"
)


class RateLimits:
    """A token bucket for each key, which holds one second's requests, and the room that the keys share."""

    def __init__(self) -> None:
        self.room = Room()
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, key: Key) -> None:
        size, moment = max(key.rate_limit, 1), time.monotonic()
        tokens, then = self._buckets.get(key.name, (size, moment))
        tokens = min(size, tokens + (moment - then) * key.rate_limit)
        if tokens < 1:
            message = f"the key {key.name} may send {key.rate_limit:g} requests a second"
            raise Refusal(429, "rate_limit_exceeded", message, retry_after=math.ceil((1 - tokens) / key.rate_limit))
        self._buckets[key.name] = tokens - 1, moment


LIMITS = web.AppKey("limits", RateLimits)


@web.middleware
async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
    gateway, status = request.app[GATEWAY], _CLIENT_LEFT
    if request.match_info.handler is health:
        return await handler(request)
    if request.method == "OPTIONS" and _listed_origin(request):
        return _preflight(request)
    route = resource.canonical if (resource := request.match_info.route.resource) else ""
    request[ARRIVED_AT] = time.monotonic()
    with tracing.request_span(request.method, route, request.headers):
        gateway.in_flight += 1
        try:
            response = await _answer(gateway, request, handler)
            status = response.status
            return response
        finally:
            gateway.in_flight -= 1
            _count(gateway, request, route, status)


def _count(gateway: Gateway, request: web.Request, route: str, status: int) -> None:
    key_name, refusal = request[KEY].name if KEY in request else "", request.get(REFUSAL)
    code = refusal.code if refusal else None
    gateway.metrics.requests.labels(route, status, key_name).inc()
    tracing.note_status(status)
    tracing.note({"tiltyard.key": key_name or None, "tiltyard.refusal": code})
    if refusal:
        gateway.metrics.refusals.labels(refusal.code, refusal.status, key_name).inc()
        if refusal.status >= 500:
            tracing.note_failure(refusal.code)
    if key_name:
        gateway.writer.note_request(key_name, code)


async def _answer(gateway: Gateway, request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        request[KEY] = await _key(gateway, request)
        limits, name = request.app[LIMITS], request[KEY].name
        limits.take(request[KEY])
        with limits.room.taken(name, _most_bytes(request)):
            size = len(await _receive(request))
        with limits.room.taken(name, size), gateway.writer.expecting():
            return await handler(request)
    except Refusal as error:
        refusal = error
    except web.HTTPRequestEntityTooLarge:
        refusal = Refusal(413, "request_too_large", f"the body is larger than {MAX_BODY_BYTES:,} bytes")
    except web.HTTPException as error:
        refusal = Refusal(
            error.status, "unknown_route", f"there is no {request.method} {brief(request.path)}. {_ROUTES}"
        )
        refusal.headers = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
    except (web.RequestPayloadError, ConnectionError):
        refusal = Refusal(400, "invalid_json", "the body is cut short, or not in the encoding that it names")
    except Exception:
        log.exception("a request failed")
        refusal = Refusal(500, "internal_error", "the gateway failed; its log has the details")
    request[REFUSAL] = refusal.with_traceback(None)  # its frames hold the request
    return web.json_response(refusal.body.model_dump(), status=refusal.status, headers=refusal.headers)


def _most_bytes(request: web.Request) -> int:
    """A body that is compressed, or sent in chunks, may grow to any size."""
    if "Content-Encoding" in request.headers or "Transfer-Encoding" in request.headers:
        return MAX_BODY_BYTES
    return min(request.content_length or 0, MAX_BODY_BYTES)


async def _receive(request: web.Request) -> bytes:
    """The request keeps its body for the route."""
    try:
        async with asyncio.timeout(BODY_SECONDS):
            return await request.read()
    except TimeoutError:
        raise Refusal(408, "request_timeout", f"the body did not arrive within {BODY_SECONDS} s") from None


async def _key(gateway: Gateway, request: web.Request) -> Key:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise Refusal(401, "missing_api_key", "send a key as `Authorization: Bearer KEY`")
    hashed = hash_of(secret.strip())
    if key := (await gateway.cache.current(lambda known: hashed in known.keys)).keys.get(hashed):
        return key
    raise Refusal(
        401, "invalid_api_key", "the key is wrong or revoked; an operator makes one with `tiltyard keys create`"
    )


def _listed_origin(request: web.Request) -> str | None:
    origin, listed = request.headers.get("Origin"), request.app[GATEWAY].settings.gateway_origins
    return origin if origin in listed else None


def _preflight(request: web.Request) -> web.Response:
    allowed = {"Methods": "GET, POST", "Headers": request.headers.get("Access-Control-Request-Headers", "")}
    headers = {f"Access-Control-Allow-{name}": value for name, value in allowed.items()}
    return web.Response(status=204, headers=headers | {"Access-Control-Max-Age": "600"})


async def allow_origin(request: web.Request, response: web.StreamResponse) -> None:
    if origin := _listed_origin(request):
        response.headers["Access-Control-Allow-Origin"] = origin
        response.headers["Access-Control-Expose-Headers"] = ", ".join(["Retry-After", *NOTE_HEADERS.values()])
        response.headers["Vary"] = "Origin"


async def health(request: web.Request) -> web.Response:
    """It stays healthy without the database, once it has read it."""
    is_ready = request.app[GATEWAY].cache.snapshot is not None
    return web.json_response({"status": "ready" if is_ready else "starting"}, status=200 if is_ready else 503)


def read_body(kind: type[BodyT], data: bytes) -> BodyT:
    if cause := why_crowded(data):
        raise Refusal(413, "request_too_large", cause)
    try:
        given = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise Refusal(400, "invalid_json", f"the body is not valid JSON: {error}") from None
    if not isinstance(given, dict):
        raise Refusal(400, "invalid_json", f"expected an object of named fields, not {brief(given)}")
    try:
        return kind.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise _invalid(error) from None


def _invalid(error: ValidationError) -> Refusal:
    if error.error_count() > _MOST_ERRORS_READ:  # pydantic describes all or none, and 100,000 take it a second
        return Refusal(400, "invalid_value", f"the body has {error.error_count():,} unknown fields or wrong values")
    errors = error.errors(include_url=False)
    first, cause = errors[0], explain_each(errors)
    if first["type"] in ("string_too_long", "too_long") and first["loc"][:1] == ("messages",):
        return past_the_context(f"less than a message of {MAX_TEXT:,} characters", cause)
    return Refusal(400, "invalid_value", cause, place_of(first) or None)
