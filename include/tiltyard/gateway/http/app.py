"""The gateway's routes, and the guard that every request passes."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tiltyard.gateway import canary
from tiltyard.gateway.errors import Refusal
from tiltyard.gateway.http import openapi
from tiltyard.gateway.http.bodies import MAX_BODY_BYTES
from tiltyard.gateway.http.chat import NOTE_HEADERS, chat_completions, unknown_model
from tiltyard.gateway.http.feedback import feedback
from tiltyard.gateway.routing import RoutingTable
from tiltyard.gateway.state import GATEWAY, KEY, Gateway
from tiltyard.records.gateway.keys import Key, hash_of
from tiltyard.validation import brief

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 2048
FLUSH_SECONDS = 10
_CLIENT_LEFT = 499
_ROUTES = "The routes are GET /v1/models, POST /v1/chat/completions (OpenAI's chat completions) and POST /v1/feedback"


def create_app(gateway: Gateway) -> web.Application:
    app = web.Application(middlewares=[_guard], client_max_size=MAX_BODY_BYTES)
    app[GATEWAY] = gateway
    app.add_routes(
        [
            *(web.get(f"{prefix}/health", _health) for prefix in ("", "/v1")),
            *(web.get(f"{prefix}/openapi.json", _openapi) for prefix in ("", "/v1")),
            web.get("/v1/models", _models),
            web.get("/v1/models/{name}", _model),
            web.post("/v1/chat/completions", chat_completions),
            web.post("/v1/feedback", feedback),
        ]
    )
    app.on_response_prepare.append(_allow_origin)
    app.cleanup_ctx.append(_background_work)
    return app


def create_metrics_app(gateway: Gateway) -> web.Application:
    """For a port of its own, which is not published."""

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(gateway.metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    return app


async def _background_work(app: web.Application) -> AsyncIterator[None]:
    gateway = app[GATEWAY]
    work = gateway.cache.follow(), gateway.writer.follow(), canary.watch(gateway.database)
    tasks = [asyncio.create_task(each) for each in work]
    yield
    await gateway.writer.drain(FLUSH_SECONDS)
    for task in tasks:
        task.cancel()
    await gateway.upstream.close()


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    gateway, status = request.app[GATEWAY], _CLIENT_LEFT
    if request.match_info.handler is _health:
        return await handler(request)
    if request.method == "OPTIONS" and _listed_origin(request):
        return _preflight(request)
    gateway.in_flight += 1
    try:
        response = await _answer(gateway, request, handler)
        status = response.status
        return response
    finally:
        gateway.in_flight -= 1
        route, key = request.match_info.route.resource, request.get(KEY)
        gateway.metrics.requests.labels(route.canonical if route else "", status, key.name if key else "").inc()


async def _answer(gateway: Gateway, request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        request[KEY] = await _key(gateway, request)
        gateway.limits.take(request[KEY])
        if gateway.in_flight > MAX_IN_FLIGHT:
            raise Refusal(429, "gateway_overloaded", "the gateway has no room for another request; try again shortly")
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
    return web.json_response(refusal.body.model_dump(), status=refusal.status, headers=refusal.headers)


async def _key(gateway: Gateway, request: web.Request) -> Key:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise Refusal(401, "missing_api_key", "send a key as `Authorization: Bearer KEY`")
    hashed = hash_of(secret.strip())
    if key := (await gateway.snapshot(lambda known: hashed in known.keys)).keys.get(hashed):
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


async def _allow_origin(request: web.Request, response: web.StreamResponse) -> None:
    if origin := _listed_origin(request):
        response.headers["Access-Control-Allow-Origin"] = origin
        response.headers["Access-Control-Expose-Headers"] = ", ".join(["Retry-After", *NOTE_HEADERS.values()])
        response.headers["Vary"] = "Origin"


async def _health(request: web.Request) -> web.Response:
    """It stays healthy without the database, once it has read it."""
    is_ready = request.app[GATEWAY].cache.snapshot is not None
    return web.json_response({"status": "ready" if is_ready else "starting"}, status=200 if is_ready else 503)


async def _openapi(request: web.Request) -> web.Response:
    return web.json_response(openapi.document())


async def _models(request: web.Request) -> web.Response:
    # Fresh, so that a model or an alias is listed as soon as its command has returned.
    snapshot = await request.app[GATEWAY].snapshot(lambda _: False)
    return web.json_response({"object": "list", "data": list(_described(snapshot.table).values())})


async def _model(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    snapshot = await request.app[GATEWAY].snapshot(lambda known: known.table.choices(name))
    if name not in (described := _described(snapshot.table)):
        raise unknown_model(name)
    return web.json_response(described[name])


def _described(table: RoutingTable) -> dict[str, dict[str, Any]]:
    created = {name: alias.since for name, alias in table.aliases.items()}
    created |= {name: route.created for name, route in sorted(table.routes.items())}
    return {
        name: {"id": name, "object": "model", "created": int(moment.timestamp()), "owned_by": "tiltyard"}
        for name, moment in created.items()
    }
