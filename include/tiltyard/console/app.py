"""The console's app: pages at the root and the API below /api."""

from fastapi import FastAPI, Request, Response

from tiltyard.console import pages
from tiltyard.console.access import Airflow
from tiltyard.console.api.app import EXPLAINED, add_routes, api_routers, explain, guarded_app, refuse
from tiltyard.console.guard import is_api
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.refitter import Refitter


def create_app(platform: Platform, airflow: Airflow) -> FastAPI:
    app = guarded_app(platform, airflow)
    app.state.refitter = Refitter(platform)
    for router in api_routers():
        add_routes(app, router)
    pages.install(app)
    for kind in EXPLAINED:
        app.add_exception_handler(kind, _refuse_or_show)
    return app


async def _refuse_or_show(request: Request, error: Exception) -> Response:
    status, message, _ = explain(error)
    return await refuse(request, error) if is_api(request) else await pages.error_page(request, status, message)
