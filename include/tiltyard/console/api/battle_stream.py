"""A blind battle as server-sent events.

Both replies grow by the same number of characters. Otherwise a model's speed, or that it streams at all, would tell the
voter which side it is on.
"""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable

from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from tiltyard.errors import TiltyardError
from tiltyard.pipeline.ranking.battles import OnReply
from tiltyard.server.http.chat_stream import begin, event, unbuffered


async def stream_battle(fight: Callable[[OnReply], Awaitable[BaseModel]]) -> StreamingResponse:
    async def produce(listener: OnReply) -> BaseModel:
        is_over = threading.Event()

        def on_reply(side: int, text: str) -> None:
            # A thread cannot be cancelled. This closes its connection, and the server drops the work.
            if is_over.is_set():
                raise TiltyardError("the client left")
            listener(side, text)

        try:
            return await fight(on_reply)
        finally:
            is_over.set()

    work, arrivals = await begin(produce)

    async def events() -> AsyncIterator[str]:
        replies, sent = ["", ""], 0
        try:
            async for side, text, _ in arrivals:
                replies[side] = text.strip()
                if (shared := min(map(len, replies))) > sent:
                    yield event({"left_reply": replies[0][sent:shared], "right_reply": replies[1][sent:shared]})
                    sent = shared
            yield event({"answer": work.result().model_dump()})
        except TiltyardError as error:
            yield event({"error": str(error)})
        finally:
            work.cancel()

    return unbuffered(events())
