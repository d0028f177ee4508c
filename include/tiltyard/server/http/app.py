"""The HTTP app. Model work runs on other threads, so probes are answered however busy the engine is."""

from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException as RoutingError

from tiltyard.server.http import chaiverse_routes, openai_routes
from tiltyard.server.http.exchange import (
    Refusal,
    error_response,
    json_body,
    metrics_in,
    read_json,
    service_for,
    validate,
)
from tiltyard.server.http.model_route import ModelRoute
from tiltyard.server.metrics import Metrics
from tiltyard.server.service import ModelService
from tiltyard.submission.scores.measurements import MemoryUse

probes = APIRouter()
router = APIRouter(route_class=ModelRoute)


class ProfileBody(BaseModel):
    text: str
    input_tokens: int = Field(ge=1, le=2**31)
    output_tokens: int = Field(ge=1, le=2**31)


def create_app(metrics: Metrics, service: ModelService | None = None) -> FastAPI:
    """Without a service the app answers 503, until one is put in `app.state.service`."""
    app = FastAPI(
        title="Tiltyard model server",
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": Refusal}, "5XX": {"model": Refusal}},
    )
    app.state.metrics = metrics
    app.state.service = service
    for routes in (probes, router, chaiverse_routes.router, openai_routes.listing, openai_routes.router):
        app.include_router(routes)

    @app.exception_handler(RoutingError)
    async def refuse(request: Request, error: RoutingError) -> Response:
        return error_response(error.status_code, error.detail)

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        return error_response(500, f"the server failed with {type(error).__name__}; its log has the details")

    return app


@probes.get("/health")
async def health() -> dict[str, str]:
    return {"status": "alive"}


@probes.get("/ready")
async def ready(request: Request) -> dict[str, str]:
    if not await service_for(request).is_ready():
        raise HTTPException(503, "completions are failing; the server's log has the cause")
    return {"status": "ready"}


@probes.get("/metrics", response_class=PlainTextResponse)
async def prometheus_metrics(request: Request) -> Response:
    return Response(generate_latest(metrics_in(request.scope).registry), media_type=CONTENT_TYPE_LATEST)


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
    engine = service_for(request).engine
    from tiltyard.server.memory_use import memory_use  # late, as it imports torch

    return memory_use(engine)


@router.post("/profile", openapi_extra=json_body(ProfileBody))
async def profile(request: Request) -> dict[str, int]:
    body = validate(ProfileBody, read_json(request))
    ranking = await service_for(request).profile(body.text, body.input_tokens, body.output_tokens)
    return {
        "input_tokens": ranking.input_tokens,
        "output_tokens": min(len(candidate.token_ids) for candidate in ranking.candidates),
        "candidates": len(ranking.candidates),
    }
