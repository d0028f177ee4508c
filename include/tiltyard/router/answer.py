"""A completion, as it is put together from a server's or a provider's chunks."""

import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from tiltyard.errors import RequestFailed

Document = dict[str, Any]

TEXT_PARTS = ("content", "reasoning_content", "refusal")


class Silent(RequestFailed):
    """It timed out, so another try would double the wait."""


@dataclass
class Answer:
    """With a listener it is asked for as a stream, and grows by each chunk that is heard."""

    listener: Callable[[Document], Awaitable[None]] | None = None
    fields: Document = field(default_factory=dict)  # such as `usage` and `dropped_turns`
    choices: dict[int, Document] = field(default_factory=dict)  # by index, each with its `message` so far
    begun_at: float | None = field(default=None, compare=False)  # the monotonic time of its first choice

    @property
    def completion(self) -> Document:
        return self.fields | {"choices": [self.choices[index] for index in sorted(self.choices)]}

    def text(self, index: int = 0) -> str:
        """What is stored and voted on. Of a reply that only calls tools, that is its calls."""
        message = self.choices[index]["message"]
        calls = [call["function"] for call in message.get("tool_calls", ())]
        return message["content"] or message.get("refusal") or (json.dumps(calls, ensure_ascii=False) if calls else "")

    async def add(self, event: Document) -> None:
        """A chunk, or a whole completion."""
        self.fields |= event
        for choice in event["choices"]:
            self.begun_at = self.begun_at or time.monotonic()
            earlier = self.choices.get(choice["index"], {})
            message = choice.get("message") or earlier.get("message", {"content": ""})
            if "message" in choice:
                message["content"] = message.get("content") or ""
            else:
                _extend(message, said_in(choice))
            self.choices[choice["index"]] = choice | {"message": message}
        if self.listener and event["choices"]:
            await self.listener(event)


def said_in(choice: Document) -> Document:
    """What an event's choice adds, as a chat's message has it."""
    return choice.get("delta") or choice.get("message") or {"content": choice.get("text")}


def _extend(message: Document, delta: Document) -> None:
    for part in TEXT_PARTS:
        if new := delta.get(part):
            message[part] = message.get(part, "") + new
    for piece in delta.get("tool_calls", ()):
        calls = message.setdefault("tool_calls", [])
        if not (known := [call for call in calls if call["index"] == piece["index"]]):
            calls += (known := [piece | {"function": {}}])
        for part, new in piece["function"].items():
            known[0]["function"][part] = known[0]["function"].get(part, "") + new
