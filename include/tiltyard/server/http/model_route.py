"""What surrounds each route that uses the model: a place in the bounded queue, cancellation and metrics."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from tiltyard.errors import ContextExceeded, InputError, TiltyardError
from tiltyard.server.http.exchange import error_response, metrics_in, read_body, service_for, service_in
from tiltyard.server.metrics import probing
from tiltyard.server.spec import PROBE_HEADER

CLIENT_LEFT = 499  # nginx's status, which only the metrics ever see


class ModelRoute(APIRoute):
    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        with probing(PROBE_HEADER in Headers(scope=scope)):
            await self._handle(scope, receive, send)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Around the whole exchange, as a stream keeps its place until its last event."""
        service, metrics, status = service_in(scope), metrics_in(scope).traffic, 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        started = time.perf_counter()
        try:
            if service and not service.queue.has_room(service.spec.name):
                requests = service.queue.present.total()
                refusal = error_response(429, f"the server is full, with {requests} requests; try again shortly")
                refusal.headers["Retry-After"] = "1"
                await refusal(scope, receive, noting_status)
                return
            with service.queue.counting(service.spec.name) if service else nullcontext():
                await super().handle(scope, receive, noting_status)
            metrics.seconds.labels(self.path).observe(time.perf_counter() - started)
        finally:
            metrics.requests.labels(self.path, status).inc()

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def explained(request: Request) -> Response:
            try:
                service_for(request)
                await read_body(request)
                return await _unless_client_leaves(request, handle(request))
            except HTTPException as error:
                return error_response(error.status_code, error.detail)
            except ContextExceeded as error:
                return error_response(422, str(error), error.context_length)
            except TiltyardError as error:
                return error_response(422 if isinstance(error, InputError) else 500, str(error))

        return explained


async def _unless_client_leaves(request: Request, answering: Awaitable[Response]) -> Response:
    """Once the body is read, the only message left to receive is the disconnection."""
    this, has_left = asyncio.current_task(), False
    assert this is not None

    async def watch() -> None:
        nonlocal has_left
        await request.receive()
        has_left = this.cancel()

    watcher = asyncio.create_task(watch())
    try:
        return await answering
    except asyncio.CancelledError:
        if has_left and not this.uncancel():
            return error_response(CLIENT_LEFT, "the client left")
        raise
    finally:
        watcher.cancel()
