"""OpenAI's server-sent events."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fastapi.responses import StreamingResponse

from tiltyard.errors import TiltyardError
from tiltyard.server.engine import Candidate, Listener


@dataclass(frozen=True)
class Outcome:
    choices: list[Candidate]
    usage: dict[str, int]


Produce = Callable[[Listener | None], Awaitable[Outcome]]
Content = Callable[[str, bool], dict[str, Any]]  # from a choice's new text, and whether that is its first


async def stream(produce: Produce, identity: dict[str, Any], content: Content, with_usage: bool) -> StreamingResponse:
    """The response starts with the first text, so that a request which is refused gets its proper status."""
    loop = asyncio.get_running_loop()
    arrivals: asyncio.Queue[tuple[int, str] | None] = asyncio.Queue()

    def listen(index: int, text: str) -> None:
        loop.call_soon_threadsafe(arrivals.put_nowait, (index, text))

    work = asyncio.ensure_future(produce(listen))
    work.add_done_callback(lambda _: loop.call_soon(arrivals.put_nowait, None))
    # However the request's task ends, a client that has left included, the work ends with it.
    if request_task := asyncio.current_task():
        request_task.add_done_callback(lambda _: work.cancel())
    if (first := await arrivals.get()) is None:
        work.result()
    sent: dict[int, str] = defaultdict(str)

    def chunk(index: int, text: str, finish_reason: str | None = None) -> str:
        added = content(text[len(sent[index]) :], not sent[index])
        sent[index] = text
        return _event(
            identity | {"choices": [{"index": index, "finish_reason": finish_reason, "logprobs": None} | added]}
        )

    async def events() -> AsyncIterator[str]:
        arrival = first
        try:
            while arrival is not None:
                if len(arrival[1]) > len(sent[arrival[0]]):
                    yield chunk(*arrival)
                arrival = await arrivals.get()
            outcome = work.result()
        except TiltyardError as error:
            yield _event({"error": {"message": str(error), "type": "server_error"}})
            return
        finally:
            work.cancel()
        for index, candidate in enumerate(outcome.choices):
            yield chunk(index, candidate.text, candidate.finish_reason)
        if with_usage:
            yield _event(identity | {"choices": [], "usage": outcome.usage})
        yield "data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream", headers={"Cache-Control": "no-cache"})


def _event(document: dict[str, Any]) -> str:
    return f"data: {json.dumps(document)}\n\n"
