"""The console's app: pages at the root and the API below /api."""

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from tiltyard.console.api.app import EXPLAINED, add_routes, api_routers, explain, guarded_app, refuse
from tiltyard.console.context import context_of
from tiltyard.console.guard import is_api
from tiltyard.console.pages import (
    battles,
    datasets,
    experiments,
    judges,
    leaderboard,
    operations,
    submission,
    submit_form,
    sweeps,
)
from tiltyard.console.pages.rendering import render
from tiltyard.console.past_runs import AirflowWithRuns
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.refitter import Refitter


def create_app(platform: Platform, airflow: AirflowWithRuns) -> FastAPI:
    app = guarded_app(platform, airflow)
    app.state.refitter = Refitter(platform)
    for router in api_routers():
        add_routes(app, router)
    for page in (leaderboard, submission, submit_form, battles, datasets, judges, experiments, operations, sweeps):
        app.include_router(page.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("tiltyard.console.pages", "static")]))
    for kind in EXPLAINED:
        app.add_exception_handler(kind, _refuse_or_show)
    return app


async def _refuse_or_show(request: Request, error: Exception) -> Response:
    if is_api(request):
        return await refuse(request, error)
    status, message, _ = explain(error)
    return render(await context_of(request), "error.html", status, status=status, message=message)
