"""Every request passes here first. Airflow leaves a plugin's routes open, static files and API docs included."""

from urllib.parse import quote

from anyio import to_thread
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiltyard.console import PREFIX
from tiltyard.console.access import Airflow
from tiltyard.console.refusals import refusal
from tiltyard.submission.votes.battle import MAX_IMPORT_BYTES

MAX_BODY_BYTES = 2_000_000
# A page on another site can make a browser send the cookie, but not this header.
SCRIPT_HEADER = "X-Tiltyard"
_MAX_IN_FLIGHT = 200
_UPLOADS = tuple(f"/api/{kind}/import" for kind in ("battles", "datasets", "judges/train"))
_COOKIE = "_token"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
}


def header_token(request: Request) -> str | None:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    return (bearer.strip() if scheme.lower() == "bearer" else None) or request.headers.get("developer_key")


def airflow_root(request: Request) -> str:
    """The path that Airflow's own pages start with, which is empty unless it is served below a prefix."""
    return request.scope.get("root_path", "").removesuffix(PREFIX)


def is_api(request: Request) -> bool:
    return f"{PREFIX}/api/" in request.url.path


class Guard:
    def __init__(self, app: ASGIApp, airflow: Airflow) -> None:
        self._app, self._airflow, self._in_flight = app, airflow, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request, received = Request(scope), 0
        limit = MAX_IMPORT_BYTES if request.url.path.endswith(_UPLOADS) else MAX_BODY_BYTES

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit and not request.state.caller.owns_machine:
                raise HTTPException(413, f"the request is larger than {limit:,} bytes")
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer: ASGIApp = await self._turn_away(request) or self._app
        # Blocking routes share one pool of threads with Airflow's own API. Each request adds a thread to it, so
        # however long ours wait for the database, Airflow keeps all of its own.
        threads = to_thread.current_default_thread_limiter()
        self._in_flight, threads.total_tokens = self._in_flight + 1, threads.total_tokens + 1
        try:
            await answer(scope, receive_within_limit, send_with_headers)
        finally:
            self._in_flight, threads.total_tokens = self._in_flight - 1, threads.total_tokens - 1

    async def _turn_away(self, request: Request) -> Response | None:
        from_header = header_token(request)
        token = from_header or request.cookies.get(_COOKIE)
        caller = await self._airflow.identify(token) if token else None
        if caller is None and is_api(request):
            return refusal(401, "send a valid Airflow token as `Authorization: Bearer` or `developer_key`")
        if caller is None:
            return RedirectResponse(
                f"{airflow_root(request)}/api/v2/auth/login?next={quote(str(request.url), safe='')}", 303
            )
        if not caller.may_read:
            return refusal(403, f"Airflow does not let {caller.name} see the runs of tiltyard_submission")
        if not from_header and request.method not in ("GET", "HEAD") and SCRIPT_HEADER not in request.headers:
            return refusal(403, f"with the login cookie, a change needs the header {SCRIPT_HEADER}")
        if self._in_flight >= _MAX_IN_FLIGHT:
            return refusal(429, f"{_MAX_IN_FLIGHT} requests are being answered already; try again shortly")
        request.state.caller = caller
        return None
