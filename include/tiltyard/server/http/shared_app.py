"""A shared server's app. Each variant has all of a server's routes below its own path, and the root has the probes."""

from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException as RoutingError
from starlette.types import Receive, Scope, Send

from tiltyard.server.http.app import create_app, health
from tiltyard.server.http.exchange import error_response
from tiltyard.server.metrics import Metrics
from tiltyard.server.roster import Roster
from tiltyard.submission.deployment import variant_path
from tiltyard.validation import brief


def create_shared_app() -> FastAPI:
    """It answers 503 until a roster is put in `app.state.roster`."""
    app, routes = FastAPI(openapi_url=None), create_app(Metrics())
    app.state.roster = None
    app.get("/health")(health)

    def roster() -> Roster:
        if app.state.roster is None:
            raise HTTPException(503, "the model is still loading")
        return app.state.roster

    @app.exception_handler(RoutingError)
    async def refuse(request: Request, error: RoutingError) -> Response:
        return error_response(error.status_code, error.detail)

    @app.get("/ready")
    async def ready() -> dict[str, str]:
        if not await roster().is_ready():
            raise HTTPException(503, "completions are failing; the server's log has the cause")
        return {"status": "ready"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(_AllVariants(roster())), media_type=CONTENT_TYPE_LATEST)

    @app.get("/variants")
    async def variants() -> dict[str, Any]:
        return {"served": sorted(roster().served), "refused": roster().refused}

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if app.state.roster:
            name = scope["path_params"]["variant"]
            if (service := await roster().find(name)) is None:
                raise _absence(roster(), name)
            scope["variant"] = service
        await routes(scope, receive, send)

    app.mount(variant_path("{variant}"), dispatch)
    return app


def _absence(roster: Roster, name: str) -> HTTPException:
    if name in roster.refused:
        return HTTPException(410, roster.refused[name])
    if name in roster.listed:
        return HTTPException(503, "the variant is still loading")
    return HTTPException(404, f"this server does not serve {brief(name)}")


class _AllVariants(Collector):
    """The process's metrics, and each variant's with its name as a label."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster

    def collect(self) -> Iterable[Metric]:
        families = {family.name: family for family in self._roster.base.metrics.registry.collect()}
        for name, service in self._roster.served.items():
            for family in service.metrics.registry.collect():
                labelled = (sample._replace(labels=sample.labels | {"variant": name}) for sample in family.samples)
                families[family.name].samples.extend(labelled)
        return families.values()
