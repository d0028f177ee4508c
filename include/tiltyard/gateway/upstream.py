"""Requests to model servers, over pooled connections."""

import asyncio
import math
import random
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
from pydantic_core import from_json, to_json

from tiltyard.concurrency import gather
from tiltyard.errors import TransientError
from tiltyard.gateway.errors import Refusal, past_the_context
from tiltyard.gateway.routing import Route

Document = dict[str, Any]

_CONNECT_SECONDS = 3
_TRIES_FOR_A_REPLICA = 3
_MOST_TRIES = 6
# A pooled connection stays with its replica. Closing some lets a new replica get its share.
_CLOSED_SHARE = 0.05
_CONTEXT = re.compile(r"context of (\d+)")


class ModelDown(TransientError):
    """Its message is shown to an app, so it names no address."""


class _Silent(ModelDown):
    pass


@dataclass(frozen=True)
class Answer:
    first: Document  # the whole, or a stream's first event
    stream: aiohttp.ClientResponse | None = None

    @property
    def dropped_turns(self) -> int:
        return self.first.get("dropped_turns", 0)

    async def events(self) -> AsyncIterator[Document]:
        event: Document | None = self.first
        while event is not None:
            yield event
            event = await _next_event(self.stream) if self.stream else None

    def close(self) -> None:
        """A server drops the work of a connection that is closed."""
        if self.stream:
            self.stream.release()


class Upstream:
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

    async def close(self) -> None:
        await asyncio.gather(self._pooled.close(), self._fresh.close())

    async def ask(self, route: Route, body: Document) -> Answer:
        """Replicas share an address, so another try is a new connection, which may or may not reach another one."""
        data = to_json(body)
        tries = min(_TRIES_FOR_A_REPLICA * route.replicas, _MOST_TRIES) if route.replicas > 1 else 2
        for session in [self._pooled, *[self._fresh] * (tries - 2)]:
            try:
                return await self._ask_once(session, route, data, body["stream"])
            except _Silent:
                raise
            except ModelDown:
                continue
            except Refusal as refusal:
                if refusal.status != 429 or route.replicas == 1:
                    raise
        return await self._ask_once(self._fresh, route, data, body["stream"])

    async def best_of(self, routes: list[Route], body: Document) -> Answer:
        """The choices with the highest reward, of those that all of them give. It is never a stream."""
        answers = await gather(*(self.ask(route, body | {"stream": False}) for route in routes))
        choices = [choice for answer in answers for choice in answer.first["choices"]]
        choices.sort(key=lambda choice: math.inf if choice.get("reward") is None else -choice["reward"])
        return joined(choices[: body["n"]], answers)

    async def _ask_once(self, session: aiohttp.ClientSession, route: Route, data: bytes, streams: bool) -> Answer:
        headers = {"Connection": "close"} if route.replicas > 1 and random.random() < _CLOSED_SHARE else None
        response = None
        try:
            url = f"{route.endpoint}/v1/chat/completions"
            response = await session.post(url, data=data, headers=headers, allow_redirects=False)
            if response.status != 200:
                raise _refusal(response.status, await response.read())
            if not streams:
                return Answer(from_json(await response.read()))
            if (first := await _next_event(response)) is None:
                raise ModelDown("its server sent no text")
            answer, response = Answer(first, response), None
            return answer
        except aiohttp.SocketTimeoutError:
            raise _Silent(f"its server did not answer within {self._timeout_seconds:g} s") from None
        except (aiohttp.ClientError, OSError, ValueError):
            raise ModelDown("its server cannot be reached") from None
        finally:
            if response is not None:
                response.release()


def joined(choices: list[Document], answers: list[Answer]) -> Answer:
    """One answer, of choices from several servers'."""
    kinds = ("prompt_tokens", "completion_tokens", "total_tokens")
    usage = {kind: sum(answer.first["usage"][kind] for answer in answers) for kind in kinds}
    return Answer({"choices": choices, "usage": usage, "dropped_turns": max(each.dropped_turns for each in answers)})


async def _next_event(response: aiohttp.ClientResponse) -> Document | None:
    with suppress(aiohttp.ClientError, OSError, ValueError):
        while line := await response.content.readline():
            if line.startswith(b"data: [DONE]"):
                await response.content.read()  # only a connection that was read to its end is pooled
                return None
            if line.startswith(b"data: "):
                if "error" in (event := from_json(line[6:])):
                    raise ModelDown(f"its server failed: {event['error']['message']}")
                return event
    raise ModelDown("its server broke off")


def _refusal(status: int, data: bytes) -> Exception:
    if status == 429:
        return Refusal(429, "model_overloaded", "the model has no room for another request; try again shortly")
    if status not in (413, 422):
        return ModelDown(f"its server answered {status}")
    cause = from_json(data)["error"]
    if context := _CONTEXT.search(cause):
        return past_the_context(f"{context[1]} tokens", cause)
    return Refusal(400, "invalid_value", cause)
