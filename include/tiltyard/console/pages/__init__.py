"""The console's pages, rendered on the server. Their scripts change things through the JSON API alone."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from tiltyard.console.context import context_of
from tiltyard.console.pages import battles, experiments, leaderboard, operations, submission, submit_form
from tiltyard.console.pages.rendering import render


def install(app: FastAPI) -> None:
    """Add the pages and their static files."""
    for page in (leaderboard, submission, submit_form, battles, experiments, operations):
        app.include_router(page.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))


async def error_page(request: Request, status: int, message: str) -> Response:
    return render(await context_of(request), "error.html", status, status=status, message=message)
