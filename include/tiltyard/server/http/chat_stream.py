"""A reply as server-sent events, while it is written."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from fastapi import Request
from fastapi.responses import StreamingResponse

from tiltyard.errors import TiltyardError
from tiltyard.server.engine import Listener
from tiltyard.submission.chat import EVENT_STREAM, ChatAnswer

ResultT = TypeVar("ResultT")

MAY_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {EVENT_STREAM: {}}}}


class Progress(NamedTuple):
    """Of one candidate, so far."""

    number: int
    text: str
    reasoning: str


def wants_stream(request: Request) -> bool:
    """A client that also accepts JSON gets that."""
    return request.headers.get("Accept") == EVENT_STREAM


async def stream_events(
    produce: Callable[[Listener], Awaitable[ResultT]],
    of_progress: Callable[[Progress], Iterable[str]],
    of_result: Callable[[ResultT], Iterable[str]],
    of_error: Callable[[str], Any] = str,
) -> StreamingResponse:
    """The events of each piece of progress, and then those of the result, or one with the `error`.

    It returns at the first text, so that a refusal gets its proper status.
    """
    loop = asyncio.get_running_loop()
    arrivals: asyncio.Queue[Progress | None] = asyncio.Queue()

    def listen(number: int, text: str, reasoning: str = "") -> None:
        loop.call_soon_threadsafe(arrivals.put_nowait, Progress(number, text, reasoning))

    work = asyncio.ensure_future(produce(listen))
    work.add_done_callback(lambda _: loop.call_soon(arrivals.put_nowait, None))
    # However the request's task ends, a client that has left included, the work ends with it.
    if request_task := asyncio.current_task():
        request_task.add_done_callback(lambda _: work.cancel())
    if (first := await arrivals.get()) is None:
        work.result()

    async def events(now: Progress | None) -> AsyncIterator[str]:
        try:
            while now is not None:
                for each in of_progress(now):
                    yield each
                now = await arrivals.get()
            for each in of_result(work.result()):
                yield each
        except TiltyardError as error:
            yield event({"error": of_error(str(error))})
        finally:
            work.cancel()

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(first), media_type=EVENT_STREAM, headers=headers)


async def stream_chat(produce: Callable[[Listener], Awaitable[ChatAnswer]]) -> StreamingResponse:
    """Each new `text`, then the whole `answer`."""
    sent = 0

    def of_progress(now: Progress) -> Iterator[str]:
        nonlocal sent
        if len(now.text) > sent:
            yield event({"text": now.text[sent:]})
            sent = len(now.text)

    return await stream_events(
        produce, of_progress, lambda answer: [f'data: {{"answer": {answer.model_dump_json()}}}\n\n']
    )


def event(document: dict[str, Any]) -> str:
    return f"data: {json.dumps(document)}\n\n"
