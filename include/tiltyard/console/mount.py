"""The two pieces that the plugin hands to Airflow. Every Airflow process imports this, so it imports little."""

import gc

from anyio import Lock, to_thread
from starlette.types import ASGIApp, Receive, Scope, Send

from tiltyard.console import AIRFLOW_APP


class RememberAirflowApp:
    """A mounted app replaces `scope["app"]`, and the console needs Airflow's to start runs."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[AIRFLOW_APP] = scope.get("app")
        await self._app(scope, receive, send)


class LazyConsole:
    """Builds the console on its first request."""

    def __init__(self) -> None:
        self._app: ASGIApp | None = None
        self._building = Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None:
            async with self._building:
                self._app = self._app or await to_thread.run_sync(_build)
        await self._app(scope, receive, send)


def _build() -> ASGIApp:
    from tiltyard.console.app import create_app
    from tiltyard.console.current_platform import CurrentPlatform
    from tiltyard.console.host import HostAirflow
    from tiltyard.orchestration.connections import ConnectionCredentials
    from tiltyard.settings import load_settings

    app = create_app(CurrentPlatform(load_settings(), ConnectionCredentials()), HostAirflow())
    # What is loaded by now stays for good. Scanning it in each full collection stalled one page in twenty by 150 ms.
    gc.freeze()
    return app
