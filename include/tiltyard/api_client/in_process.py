"""Requests to a console that runs in this process."""

from collections.abc import Callable, Iterable
from typing import Any

import httpx
from a2wsgi import ASGIMiddleware

from tiltyard.console import PREFIX
from tiltyard.console.access import Airflow
from tiltyard.console.in_process import InProcessConsole
from tiltyard.pipeline.platform import Platform

_ERROR = "tiltyard.error"


class InProcessTransport(httpx.WSGITransport):
    """httpx's own ASGI transport is asynchronous, and would hold a whole export in memory."""

    def __init__(self, platform: Platform, airflow: Airflow, before: Callable[[str], None] = lambda path: None) -> None:
        super().__init__(self._answer)
        self._console, self._before = InProcessConsole(platform, airflow), before
        self._as_wsgi = ASGIMiddleware(self._run_console)

    def _answer(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        environ["PATH_INFO"] = path[path.index(f"{PREFIX}/api/") :]  # Airflow may be served below a prefix
        self._before(path)
        yield from self._as_wsgi(environ, start_response)
        # a2wsgi drops an error that comes before this thread is ready for it, and a list cut short would look whole.
        if _ERROR in environ:
            raise environ[_ERROR]

    async def _run_console(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await self._console(scope, receive, send)
        except Exception as error:
            scope["wsgi_environ"][_ERROR] = error
            raise
