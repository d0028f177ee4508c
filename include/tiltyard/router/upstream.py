"""Requests to a model server or a provider, over pooled connections."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

import aiohttp
from pydantic_core import from_json, to_json

from tiltyard import tracing
from tiltyard.errors import Overloaded, RequestFailed, Unanswerable, Unavailable, cause_in_words
from tiltyard.router.answer import Answer, Document, Silent
from tiltyard.router.provider import ProviderRequest
from tiltyard.router.provider_wire import Misconfigured
from tiltyard.router.route import Route
from tiltyard.router.silence import heard_within
from tiltyard.server_events import DONE, HEARTBEAT_HEADER, PATIENT_HEADER, TIMEOUT_HEADER, read_events
from tiltyard.submission.chat import EVENT_STREAM

log = logging.getLogger(__name__)

_JSON = "application/json"
_CONNECT_SECONDS = 3
# A server that misses so many heartbeats is frozen. A later try allows fewer, as it may reach the same replica.
_HEARTBEAT_SECONDS, _SILENT_BEATS, _SILENT_BEATS_AGAIN = 1, 8, 3
_QUICK_SECONDS = 1  # a 429 that took longer has used the request's time in a queue
_TRIES_FOR_A_REPLICA = 3
_MOST_TRIES = 6
_MOST_WAITS, _LONGEST_WAIT_SECONDS = 4, 300
# A pooled connection stays with its replica. Closing some lets a new replica get its share.
_CLOSED_SHARE = 0.05


class _Frozen(Silent, Unavailable):
    """A working server sends heartbeats, so this says nothing of its model."""


class _ServerRequest:
    """One of our own servers takes the body as it is."""

    who, empty_error, timeout_error = "server", RequestFailed, _Frozen
    is_finished = False

    def __init__(self, route: Route, body: Document, headers: dict[str, str]) -> None:
        self._url = f"{route.endpoint}/v1/{'chat/' if 'messages' in body else ''}completions"
        self._data, self._headers, self._has_replicas = to_json(body), headers, route.replicas > 1

    def post_arguments(self) -> Document:
        closing = {"Connection": "close"} if self._has_replicas and random.random() < _CLOSED_SHARE else {}
        return {"url": self._url, "data": self._data, "headers": self._headers | closing}

    def refusal(self, status: int, headers: Any, body: bytes) -> RequestFailed:
        return RequestFailed.of(status, body)

    def read(self, data: bytes) -> Document:
        try:
            event = from_json(data)
        except ValueError:
            event = None
        match event:
            case {"choices": list()}:
                return event
            case {"status": int(status), "refusal": refusal}:  # it followed a heartbeat
                raise RequestFailed.of(status, to_json(refusal))
            case {"error": {"message": str(cause)}}:
                raise RequestFailed("the server failed", cause)
        raise RequestFailed("the server's answer is malformed")


class Upstream:
    """It belongs to the event loop that makes it."""

    def __init__(self, timeout_seconds: float, *, is_patient: bool = False) -> None:
        """A server plans its queue by the timeout, and a provider may be silent for that long.

        A patient one goes last in a server's queue and waits out a 429, as a task can and a person would rather not.
        """

        def session(**pooling: Any) -> aiohttp.ClientSession:
            return aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, **pooling),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                headers={"Content-Type": _JSON},
                cookie_jar=aiohttp.DummyCookieJar(),
            )

        self._timeout_seconds, self._is_patient = timeout_seconds, is_patient
        self._heartbeat_seconds = min(_HEARTBEAT_SECONDS, timeout_seconds / _SILENT_BEATS)
        self._pooled, self._fresh = session(keepalive_timeout=30), session(force_close=True)

    async def aclose(self) -> None:
        await self._pooled.close()
        await self._fresh.close()

    async def ask(self, route: Route, body: Document, answer: Answer) -> None:
        """For a chat completion, or for a text completion if the body has no `messages`."""
        body = body | {"stream": answer.listener is not None, "stream_options": {"include_usage": True}}
        if route.hosted is None:
            await self._ask_server(route, body, answer)
        else:
            await self._ask_provider(ProviderRequest(route.submission_id, route.hosted, body), answer)

    async def _ask_server(self, route: Route, body: Document, answer: Answer) -> None:
        headers = {TIMEOUT_HEADER: str(self._timeout_seconds), HEARTBEAT_HEADER: str(self._heartbeat_seconds)}
        headers |= tracing.headers()  # a provider gets none, as its spans would not reach our collector
        request = _ServerRequest(route, body, headers | ({PATIENT_HEADER: "1"} if self._is_patient else {}))
        deadline = time.monotonic() + _MOST_WAITS * self._timeout_seconds
        while True:
            try:
                return await self._try(request, route.replicas, answer)
            except Overloaded as error:
                left = deadline - time.monotonic()
                if not (self._is_patient and error.retry_after and left > 0):
                    raise
                # Spread out, or all that were refused together would come back together.
                await asyncio.sleep(min(left, error.retry_after * random.uniform(1, 2)))

    async def _ask_provider(self, request: ProviderRequest, answer: Answer) -> None:
        waits, most_waits = 0, _MOST_WAITS if self._is_patient else 0
        while True:
            try:
                await self._try(request, 1, answer)
                return request.note_success()
            except RequestFailed as error:
                if request.adapt(error):
                    continue
                seconds = 2**waits if error.retry_after is None and isinstance(error, Overloaded) else error.retry_after
                if seconds is None or seconds > _LONGEST_WAIT_SECONDS or (waits := waits + 1) > most_waits:
                    raise
                log.info("Waiting %.0f s, as %s", seconds, error.summary)
            await asyncio.sleep(seconds)

    async def _try(self, request: _ServerRequest | ProviderRequest, replicas: int, answer: Answer) -> None:
        """Replicas share an address, so another try is a new connection, which may or may not reach another one."""
        tries = min(_TRIES_FOR_A_REPLICA * replicas, _MOST_TRIES) if replicas > 1 else 2
        for number in range(1, tries + 1):
            started = time.monotonic()
            try:
                async with aclosing(self._events(request, number == 1, answer.listener is not None)) as events:
                    async for data in events:
                        if event := request.read(data):
                            await answer.add(event)
                if not answer.choices:
                    raise request.empty_error(f"the {request.who} sent no text")
                return
            except RequestFailed as error:
                if answer.choices or number == tries or not _may_pass(error, replicas, time.monotonic() - started):
                    raise

    async def _events(
        self, request: _ServerRequest | ProviderRequest, is_first_try: bool, streams: bool
    ) -> AsyncGenerator[bytes, None]:
        """Leaving early closes the connection, and the server drops its work."""
        who, session = request.who, self._pooled if is_first_try else self._fresh
        silence = first_silence = self._timeout_seconds
        if isinstance(request, _ServerRequest):
            silence = _SILENT_BEATS * self._heartbeat_seconds
            first_silence = silence if is_first_try else _SILENT_BEATS_AGAIN * self._heartbeat_seconds
        try:
            # A redirect would take the key and the chat to an address that no operator chose.
            posting = session.post(**request.post_arguments(), allow_redirects=False)
            async with await heard_within(first_silence, posting) as response:
                body = _pieces(response, silence)
                is_stream = response.content_type == EVENT_STREAM or (streams and response.content_type != _JSON)
                if response.status != 200 or not is_stream:
                    whole = b"".join([piece async for piece in body])
                    if response.status != 200:
                        raise request.refusal(response.status, response.headers, whole)
                    yield whole
                    return
                event = None
                # To the end of the body, as only a connection that was read so far is pooled.
                async for event in read_events(body):
                    if event != DONE:
                        yield event
                if event != DONE and not request.is_finished:
                    raise Unavailable(f"the connection to the {who} broke before its answer was whole")
        except aiohttp.ConnectionTimeoutError:
            raise Unavailable(f"cannot connect to the {who}", f"no answer within {_CONNECT_SECONDS} s") from None
        except TimeoutError:
            raise request.timeout_error(f"the {who} did not answer within {silence:g} s") from None
        except aiohttp.ClientConnectorError as error:
            raise Unavailable(f"cannot connect to the {who}", cause_in_words(error.os_error)) from None
        except (aiohttp.ClientError, OSError):
            raise Unavailable(f"the connection to the {who} broke") from None


async def _pieces(response: aiohttp.ClientResponse, silence: float) -> AsyncIterator[bytes]:
    while not response.content.at_eof():
        yield response.content.read_nowait() or await heard_within(silence, response.content.readany())


def _may_pass(error: RequestFailed, replicas: int, seconds: float) -> bool:
    """Whether to try again at once, after a try that took so long."""
    if isinstance(error, Overloaded):
        return replicas > 1 and seconds < _QUICK_SECONDS
    if isinstance(error, Silent):
        return replicas > 1
    return error.retry_after is None and not isinstance(error, Unanswerable | Misconfigured)
