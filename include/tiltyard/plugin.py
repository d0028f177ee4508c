"""The Airflow plugin. Every Airflow process loads it, so it imports little."""

import asyncio
import os
from urllib.parse import urlsplit

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin
from starlette.types import ASGIApp, Receive, Scope, Send

from tiltyard.console import PREFIX
from tiltyard.console.mount import LazyConsole, RememberAirflowApp
from tiltyard.settings import home_folder

_ROOT = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
_ON_SQLITE = conf.get("database", "sql_alchemy_conn", fallback="").startswith("sqlite")
_NAVIGATION = {"name": "Tiltyard", "href": f"{_ROOT}{PREFIX}/", "destination": "nav", "url_route": "tiltyard"}
# An Airflow that has the package only for its operators has no console to show.
_HAS_RECORDS = "TILTYARD_DATABASE_URL" in os.environ or home_folder().exists()
_AIRFLOW_PATHS = ("/api/v2/", "/execution/", "/ui/")


class OneWriteAtATime:
    """Keeps Airflow's API server from deadlocking on SQLite.

    Airflow writes its audit log from the event loop. If another request holds SQLite's write lock at that moment, that
    request needs the same loop to commit, so both stall until the first gives up with a 500. SQLite has one writer at a
    time anyway, so letting writing requests in one at a time costs nothing.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._lock = app, asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["method"] != "GET" and scope["path"].startswith(_AIRFLOW_PATHS):
            async with self._lock:
                await self._app(scope, receive, send)
        else:
            await self._app(scope, receive, send)


class TiltyardPlugin(AirflowPlugin):
    name = "tiltyard"
    fastapi_apps = [{"name": "Tiltyard", "app": LazyConsole(), "url_prefix": PREFIX}]
    fastapi_root_middlewares = [
        {"name": "Remember Airflow's app", "middleware": RememberAirflowApp},
        *([{"name": "One write at a time", "middleware": OneWriteAtATime}] if _ON_SQLITE else []),
    ]
    external_views = [_NAVIGATION] if _HAS_RECORDS else []
