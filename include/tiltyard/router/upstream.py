"""Requests to a model server's `/v1/chat/completions`, over pooled connections."""

import random
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from pydantic_core import from_json, to_json

from tiltyard.errors import Overloaded, RequestFailed, Unanswerable, Unavailable, cause_in_words
from tiltyard.router.table import Route
from tiltyard.server_events import DONE, read_events

Document = dict[str, Any]

_CONNECT_SECONDS = 3
_TRIES_FOR_A_REPLICA = 3
_MOST_TRIES = 6
# A pooled connection stays with its replica. Closing some lets a new replica get its share.
_CLOSED_SHARE = 0.05


class _Silent(RequestFailed):
    """It timed out, so another try would double the wait."""


@dataclass
class Answer:
    """A chat completion. With a listener it is asked for as a stream, and grows by each chunk that is heard."""

    listener: Callable[[Document], Awaitable[None]] | None = None
    fields: Document = field(default_factory=dict)  # such as `usage` and `dropped_turns`
    choices: dict[int, Document] = field(default_factory=dict)  # by index, each with its `message` so far

    @property
    def completion(self) -> Document:
        return self.fields | {"choices": [self.choices[index] for index in sorted(self.choices)]}

    def text(self, index: int = 0) -> str:
        return self.choices[index]["message"]["content"]

    async def add(self, event: Document) -> None:
        """A chunk, or a whole completion."""
        self.fields |= event
        for choice in event["choices"]:
            message = choice.get("message") or self.choices.get(choice["index"], {}).get("message", {"content": ""})
            for part in ("content", "reasoning_content"):
                if new := choice.get("delta", {}).get(part):
                    message[part] = message.get(part, "") + new
            self.choices[choice["index"]] = choice | {"message": message}
        if self.listener:
            await self.listener(event)


class Upstream:
    """It belongs to the event loop that makes it."""

    def __init__(self, timeout_seconds: float) -> None:
        def session(**pooling: Any) -> aiohttp.ClientSession:
            return aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, **pooling),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=timeout_seconds),
                headers={"Content-Type": "application/json"},
                cookie_jar=aiohttp.DummyCookieJar(),
            )

        self._timeout_seconds = timeout_seconds
        self._pooled, self._fresh = session(keepalive_timeout=30), session(force_close=True)

    async def aclose(self) -> None:
        await self._pooled.close()
        await self._fresh.close()

    async def ask(self, route: Route, body: Document, answer: Answer) -> None:
        """Replicas share an address, so another try is a new connection, which may or may not reach another one."""
        streams = answer.listener is not None
        data = to_json(body | {"stream": streams, "stream_options": {"include_usage": True}})
        tries = min(_TRIES_FOR_A_REPLICA * route.replicas, _MOST_TRIES) if route.replicas > 1 else 2
        for number in range(1, tries + 1):
            session = self._pooled if number == 1 else self._fresh
            try:
                async with aclosing(self._events(session, route, data, streams)) as events:
                    async for event in events:
                        await answer.add(event)
                if not answer.choices:
                    raise RequestFailed("the server sent no text")
                return
            except RequestFailed as error:
                is_full = isinstance(error, Overloaded) and route.replicas == 1
                if answer.choices or number == tries or is_full or isinstance(error, _Silent | Unanswerable):
                    raise

    async def _events(
        self, session: aiohttp.ClientSession, route: Route, data: bytes, streams: bool
    ) -> AsyncGenerator[Document, None]:
        """Leaving early closes the connection, and the server drops its work."""
        url = f"{route.endpoint}/v1/chat/completions"
        headers = {"Connection": "close"} if route.replicas > 1 and random.random() < _CLOSED_SHARE else None
        try:
            async with session.post(url, data=data, headers=headers, allow_redirects=False) as response:
                if response.status != 200:
                    raise RequestFailed.of(response.status, await response.read())
                if not streams:
                    yield _read(await response.read())
                    return
                event = None
                # To the end of the body, as only a connection that was read so far is pooled.
                async for event in read_events(response.content.iter_any()):
                    if event != DONE:
                        yield _read(event)
                if event != DONE:
                    raise Unavailable("the connection to the server broke before its answer was whole")
        except aiohttp.SocketTimeoutError:
            raise _Silent(f"the server did not answer within {self._timeout_seconds:g} s") from None
        except aiohttp.ConnectionTimeoutError:
            raise Unavailable("cannot connect to the server", f"no answer within {_CONNECT_SECONDS} s") from None
        except aiohttp.ClientConnectorError as error:
            raise Unavailable("cannot connect to the server", cause_in_words(error.os_error)) from None
        except (aiohttp.ClientError, OSError):
            raise Unavailable("the connection to the server broke") from None


def _read(data: bytes) -> Document:
    try:
        event = from_json(data)
    except ValueError:
        event = None
    match event:
        case {"choices": list()}:
            return event
        case {"error": {"message": str(cause)}}:
            raise RequestFailed("the server failed", cause)
    raise RequestFailed("the server's answer is malformed")
