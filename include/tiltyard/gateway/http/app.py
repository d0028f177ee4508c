"""The gateway's routes, their OpenAPI document and its background work."""

import asyncio
from collections.abc import AsyncIterator
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.json_schema import models_json_schema

from tiltyard.gateway import canary
from tiltyard.gateway.errors import ErrorBody, unknown_model
from tiltyard.gateway.http.access import LIMITS, MAX_BODY_BYTES, RateLimits, allow_origin, check_access, health
from tiltyard.gateway.http.bodies import GatewayChat, GatewayCompletion
from tiltyard.gateway.http.chat import chat_completions, text_completions
from tiltyard.gateway.http.feedback import FeedbackBody, feedback
from tiltyard.gateway.http.moderations import ModerationBody, moderations
from tiltyard.gateway.state import GATEWAY, KEY, Gateway
from tiltyard.records.gateway.keys import Key
from tiltyard.router.table import RoutingTable

FLUSH_SECONDS = 10


def create_app(gateway: Gateway) -> web.Application:
    app = web.Application(middlewares=[check_access], client_max_size=MAX_BODY_BYTES)
    app[GATEWAY], app[LIMITS] = gateway, RateLimits()
    app.add_routes(
        [
            *(web.get(f"{prefix}/health", health) for prefix in ("", "/v1")),
            *(web.get(f"{prefix}/openapi.json", _openapi) for prefix in ("", "/v1")),
            web.get("/v1/models", _models),
            web.get("/v1/models/{name}", _model),
            web.post("/v1/chat/completions", chat_completions),
            web.post("/v1/completions", text_completions),
            web.post("/v1/moderations", moderations),
            web.post("/v1/feedback", feedback),
        ]
    )
    app.on_response_prepare.append(allow_origin)
    app.cleanup_ctx.append(_background_work)
    return app


def create_metrics_app(gateway: Gateway) -> web.Application:
    """For a port of its own, which is not published."""

    async def metrics(request: web.Request) -> web.Response:
        body = generate_latest(gateway.metrics.registry)
        if snapshot := gateway.cache.snapshot:
            gateway.metrics.drop_departed(set(snapshot.table.routes))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def servers(request: web.Request) -> web.Response:
        """Prometheus's HTTP service discovery. Replicas share an address, at which their counts would get mixed up."""
        found = snapshot.deployments if (snapshot := gateway.cache.snapshot) else ()
        single = (each for each in found if each.endpoint and each.replicas == 1)
        return web.json_response([{"targets": [urlsplit(each.endpoint).netloc]} for each in single])

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/servers", servers)])
    return app


async def _background_work(app: web.Application) -> AsyncIterator[None]:
    gateway = app[GATEWAY]
    work = gateway.cache.follow(), gateway.writer.follow(), gateway.judge.follow(gateway.cache)
    tasks = [asyncio.create_task(each) for each in (*work, canary.watch(gateway.database))]
    yield
    await gateway.writer.drain(FLUSH_SECONDS)
    for task in tasks:
        task.cancel()
    await gateway.upstream.aclose()
    await gateway.judge.aclose()


async def _openapi(request: web.Request) -> web.Response:
    return web.json_response(_openapi_document())


async def _models(request: web.Request) -> web.Response:
    # Fresh, so that a model or an alias is listed as soon as its command has returned.
    snapshot = await request.app[GATEWAY].cache.current(lambda _: False)
    return web.json_response({"object": "list", "data": list(_described(snapshot.table, request[KEY]).values())})


async def _model(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    snapshot = await request.app[GATEWAY].cache.current(lambda known: name in known.table)
    if name not in (described := _described(snapshot.table, request[KEY])):
        raise unknown_model(name)
    return web.json_response(described[name])


def _described(table: RoutingTable, key: Key) -> dict[str, dict[str, Any]]:
    created = {name: alias.since for name, alias in table.aliases.items()}
    created |= {name: route.created for name, route in sorted(table.routes.items())}
    return {
        name: {"id": name, "object": "model", "created": int(moment.timestamp()), "owned_by": "tiltyard"}
        for name, moment in created.items()
        if key.models is None or name in key.models
    }


@cache
def _openapi_document() -> dict[str, Any]:
    bodies = GatewayChat, GatewayCompletion, ModerationBody, FeedbackBody, ErrorBody
    models = [(model, "validation") for model in bodies]
    refs, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]

    def content(model: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": refs[model, "validation"]}}}

    def operation(summary: str, body: Any = None, **more: Any) -> dict[str, Any]:
        answers = {"200": {"description": summary}, "default": {"description": "A refusal."} | content(ErrorBody)}
        given = {"requestBody": {"required": True} | content(body)} if body else {}
        return {"summary": summary, "responses": answers} | given | more

    name = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tiltyard gateway", "version": "1"},
        "security": [{"key": []}],
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "paths": {
            "/health": {"get": operation("Whether it has its routes and keys.", security=[])},
            "/v1/models": {"get": operation("The live submissions and aliases that the key may ask for.")},
            "/v1/models/{name}": {"get": operation("One of those.", parameters=[name])},
            "/v1/chat/completions": {"post": operation("A chat completion, or its stream.", GatewayChat)},
            "/v1/completions": {"post": operation("A text completion, or its stream.", GatewayCompletion)},
            "/v1/moderations": {"post": operation("The family-friendly judge's verdicts on texts.", ModerationBody)},
            "/v1/feedback": {"post": operation("A rating, a comment or a vote on a completion.", FeedbackBody)},
        },
    }
