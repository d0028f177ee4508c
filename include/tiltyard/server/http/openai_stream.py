"""OpenAI's server-sent events."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fastapi.responses import StreamingResponse

from tiltyard.errors import TiltyardError
from tiltyard.server.engine import Candidate, Listener
from tiltyard.server.http.chat_stream import Progress, begin, event, unbuffered


@dataclass(frozen=True)
class FinishedChoices:
    choices: list[Candidate]
    usage: dict[str, int]


Produce = Callable[[Listener | None], Awaitable[FinishedChoices]]
Content = Callable[[Progress, bool], dict[str, Any]]  # from what a choice has gained, and whether that is its first


async def stream(produce: Produce, identity: dict[str, Any], content: Content, with_usage: bool) -> StreamingResponse:
    work, arrivals = await begin(produce)
    sent: dict[int, Progress] = {}

    def gain(now: Progress) -> Progress:
        index, text, reasoning = sent.get(now.number, (now.number, "", ""))
        return Progress(index, now.text[len(text) :], now.reasoning[len(reasoning) :])

    def chunk(now: Progress, finish_reason: str | None = None) -> str:
        added = content(gain(now), now.number not in sent)
        sent[now.number] = now
        choice = {"index": now.number, "finish_reason": finish_reason, "logprobs": None}
        return event(identity | {"choices": [choice | added]})

    async def events() -> AsyncIterator[str]:
        try:
            async for now in arrivals:
                if (new := gain(now)).text or new.reasoning:
                    yield chunk(now)
            outcome = work.result()
        except TiltyardError as error:
            yield event({"error": {"message": str(error), "type": "server_error"}})
            return
        finally:
            work.cancel()
        for index, candidate in enumerate(outcome.choices):
            yield chunk(Progress(index, candidate.text, candidate.reasoning), candidate.finish_reason)
        if with_usage:
            yield event(identity | {"choices": [], "usage": outcome.usage})
        yield "data: [DONE]\n\n"

    return unbuffered(events())
