"""The HTTP app. Each variant has all of its routes below its own path.

Model work runs on other threads, so probes are answered however busy the engine is.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import psutil
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException as RoutingError
from starlette.types import Receive, Scope, Send

from tiltyard.server.http import chaiverse_routes, openai_routes
from tiltyard.server.http.exchange import (
    ModelRoute,
    Refusal,
    error_response,
    json_body,
    metrics_in,
    read_json,
    service_for,
    validate,
)
from tiltyard.server.http.heartbeats import Heartbeats
from tiltyard.server.metrics import Metrics
from tiltyard.server.roster import Roster
from tiltyard.submission.deployment import variant_path
from tiltyard.submission.scores.measurements import MemoryUse
from tiltyard.validation import brief

_MB = 1_000_000

probes = APIRouter()
router = APIRouter(route_class=ModelRoute)


class ProfileBody(BaseModel):
    text: str
    input_tokens: int = Field(ge=1, le=2**31)
    output_tokens: int = Field(ge=1, le=2**31)


def create_app(metrics: Metrics, roster: Roster | None = None) -> FastAPI:
    """It answers 503 until it has a roster."""
    app = FastAPI(
        title="Tiltyard model server",
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": Refusal}, "5XX": {"model": Refusal}},
    )
    app.state.metrics = metrics
    set_roster(app, roster)
    for routes in (probes, router, chaiverse_routes.router, openai_routes.listing, openai_routes.router):
        app.include_router(routes)
    app.mount(variant_path("{variant}"), _route_to_variant)
    app.add_middleware(Heartbeats)

    @app.exception_handler(RoutingError)
    async def refuse(request: Request, error: RoutingError) -> Response:
        return error_response(error.status_code, error.detail)

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        return error_response(500, f"the server failed with {type(error).__name__}; its log has the details")

    return app


def set_roster(app: FastAPI, roster: Roster | None) -> None:
    """A variant that the spec itself describes also answers at the root."""
    app.state.roster, app.state.service = roster, roster and roster.served.get(roster.base.spec.name)


async def _route_to_variant(scope: Scope, receive: Receive, send: Send) -> None:
    roster, name = scope["app"].state.roster, scope["path_params"]["variant"]
    if "variant" in scope:  # one variant's path does not lead to another
        raise HTTPException(404)
    if roster:
        if (service := await roster.find(name)) is None:
            raise _absence(roster, name)
        scope["variant"] = service
    await scope["app"].router(scope, receive, send)


def _absence(roster: Roster, name: str) -> HTTPException:
    if name in roster.refused:
        return HTTPException(410, roster.refused[name])
    if name in roster.listed:
        return HTTPException(503, "the variant is still loading")
    return HTTPException(404, f"this server does not serve {brief(name)}")


def _roster(request: Request) -> Roster:
    if (roster := request.app.state.roster) is None:
        raise HTTPException(503, "the model is still loading")
    return roster


class AllVariants(Collector):
    """The process's metrics, and those of each variant from the store with its name as a label. For any thread."""

    def __init__(self, app: FastAPI) -> None:
        self._app = app

    def collect(self) -> Iterable[Metric]:
        own, roster = self._app.state.metrics, self._app.state.roster
        families = {family.name: family for family in own.registry.collect()}
        for name, service in dict(roster.served if roster else {}).items():
            for family in () if service.metrics is own else service.metrics.registry.collect():
                labelled = (sample._replace(labels=sample.labels | {"variant": name}) for sample in family.samples)
                families[family.name].samples.extend(labelled)
        return families.values()


@probes.get("/health")
async def health() -> dict[str, str]:
    return {"status": "alive"}


@probes.get("/ready")
async def ready(request: Request) -> dict[str, str]:
    if not await (request.scope.get("variant") or _roster(request)).is_ready():
        raise HTTPException(503, "completions are failing; the server's log has the cause")
    return {"status": "ready"}


@probes.get("/metrics", response_class=PlainTextResponse)
async def prometheus_metrics(request: Request) -> Response:
    metrics = metrics_in(request.scope).registry if "variant" in request.scope else AllVariants(request.app)
    return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)


@probes.get("/variants")
async def variants(request: Request) -> dict[str, Any]:
    if "variant" in request.scope:
        raise HTTPException(404)
    return {"served": sorted(_roster(request).served), "refused": _roster(request).refused}


@probes.get("/info")
async def info(request: Request) -> dict[str, Any]:
    service = service_for(request)
    return {
        "name": service.spec.name,
        "hardware": service.engine.hardware,
        "ranker": service.ranker.name,
        "context_length": service.engine.context_length,
    }


@probes.get("/memory")
def memory(request: Request) -> MemoryUse:
    """What the server uses now, to set beside what placement predicted."""
    engine, host = service_for(request).engine, 0
    for process in (server := psutil.Process(), *server.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            used = process.memory_full_info()
            host += getattr(used, "pss", used.rss)  # which counts shared libraries once, and only Linux has
    if not engine.hardware.gpu_counts:
        return MemoryUse(host_mb=host // _MB)
    import torch  # these two take seconds, so they wait until the model has loaded

    from tiltyard.server.engines.vllm.engine import VllmEngine

    free, total = torch.cuda.mem_get_info(0)  # the fullest, as the reward model is there too
    spare = engine.spare_cache_bytes() if isinstance(engine, VllmEngine) else 0
    return MemoryUse(host_mb=host // _MB, gpu_mb=(total - free - spare) // _MB)


@router.post("/profile", openapi_extra=json_body(ProfileBody))
async def profile(request: Request) -> dict[str, int]:
    body = validate(ProfileBody, read_json(request))
    ranking = await service_for(request).profile(body.text, body.input_tokens, body.output_tokens)
    return {
        "input_tokens": ranking.input_tokens,
        "output_tokens": min(len(candidate.token_ids) for candidate in ranking.candidates),
        "candidates": len(ranking.candidates),
    }
