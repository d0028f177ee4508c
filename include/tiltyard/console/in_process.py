"""The API inside the process of a command or of a team's task. No socket leads to it."""

from dataclasses import dataclass
from typing import Any, NoReturn

from starlette.requests import Request
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from tiltyard.console import PREFIX
from tiltyard.console.access import Airflow, Caller
from tiltyard.console.api.app import add_routes, api_routers, guarded_app
from tiltyard.errors import TiltyardError
from tiltyard.pipeline.platform import Platform
from tiltyard.submission.runs import RunRef


class InProcessConsole:
    """Routes are added as they are needed, since some import SciPy and the hub's client, which takes a second."""

    def __init__(self, platform: Platform, airflow: Airflow) -> None:
        self._app, self._routers = guarded_app(platform, airflow), api_routers()
        self._app.add_exception_handler(Exception, _raise_in_the_caller)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope = {**scope, "root_path": PREFIX}
        while not self._has_route(scope) and (router := next(self._routers, None)):
            add_routes(self._app, router)
        await self._app(scope, receive, send)

    def _has_route(self, scope: Scope) -> bool:
        return any(route.matches(scope)[0] is Match.FULL for route in self._app.routes)


@dataclass(frozen=True)
class NoAirflow:
    """For a command, whose user owns the machine."""

    owner: str

    async def identify(self, token: str) -> Caller:
        return Caller(self.owner, token, may_read=True, may_submit=True, owns_machine=True)

    async def trigger(self, request: Request, run: RunRef, conf: dict[str, Any]) -> NoReturn:
        await self.run_status(request, run)

    async def run_status(self, request: Request, run: RunRef) -> NoReturn:
        raise TiltyardError("runs need the console inside Airflow")


async def _raise_in_the_caller(request: Request, error: Exception) -> NoReturn:
    """A bare 500 would hide it. Starlette wraps an error of ours that comes in the middle of a stream."""
    raise error.__cause__ if isinstance(error.__cause__, TiltyardError) else error
