"""OpenAI's server-sent events."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fastapi.responses import StreamingResponse

from tiltyard.errors import TiltyardError
from tiltyard.server.engine import Candidate, Listener
from tiltyard.server.http.chat_stream import begin, event, unbuffered


@dataclass(frozen=True)
class FinishedChoices:
    choices: list[Candidate]
    usage: dict[str, int]


Produce = Callable[[Listener | None], Awaitable[FinishedChoices]]
Content = Callable[[str, bool], dict[str, Any]]  # from a choice's new text, and whether that is its first


async def stream(produce: Produce, identity: dict[str, Any], content: Content, with_usage: bool) -> StreamingResponse:
    work, arrivals = await begin(produce)
    sent: dict[int, str] = defaultdict(str)

    def chunk(index: int, text: str, finish_reason: str | None = None) -> str:
        added = content(text[len(sent[index]) :], not sent[index])
        sent[index] = text
        return event(
            identity | {"choices": [{"index": index, "finish_reason": finish_reason, "logprobs": None} | added]}
        )

    async def events() -> AsyncIterator[str]:
        try:
            async for index, text in arrivals:
                if len(text) > len(sent[index]):
                    yield chunk(index, text)
            outcome = work.result()
        except TiltyardError as error:
            yield event({"error": {"message": str(error), "type": "server_error"}})
            return
        finally:
            work.cancel()
        for index, candidate in enumerate(outcome.choices):
            yield chunk(index, candidate.text, candidate.finish_reason)
        if with_usage:
            yield event(identity | {"choices": [], "usage": outcome.usage})
        yield "data: [DONE]\n\n"

    return unbuffered(events())
