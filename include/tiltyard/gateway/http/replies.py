"""A server's answer as the app gets it: under the gateway's id, and without the space that opens a model's text."""

from collections import defaultdict
from collections.abc import AsyncIterator

from tiltyard.gateway.upstream import Answer, Document


class Reply:
    def __init__(self, identity: Document, answer: Answer) -> None:
        self.texts: dict[int, str] = defaultdict(str)  # so far, by choice
        self.usage: dict[str, int] = {}
        self._identity, self._answer = identity, answer

    def whole(self) -> Document:
        choices = []
        for index, choice in enumerate(self._answer.first["choices"]):
            self.texts[index] = choice["message"]["content"].lstrip()
            message = {"role": "assistant", "content": self.texts[index]} | _thoughts(choice["message"])
            choices.append(_choice(index, choice, message=message))
        self.usage = self._answer.first["usage"]
        return self._identity | {"object": "chat.completion", "choices": choices, "usage": self.usage}

    async def chunks(self) -> AsyncIterator[Document]:
        """Of a stream, or of a whole answer in one piece."""
        async for event in self._answer.events():
            self.usage = event.get("usage") or self.usage
            for place, choice in enumerate(event["choices"]):
                index = choice["index"] if self._answer.stream else place
                served = choice.get("delta") or choice.get("message") or {}
                delta = ({} if index in self.texts else {"role": "assistant"}) | _thoughts(served)
                text = served.get("content") or ""
                delta["content"] = text if self.texts[index] else text.lstrip()
                self.texts[index] += delta["content"]
                yield self.chunk([_choice(index, choice, delta=delta)])

    def chunk(self, choices: list[Document]) -> Document:
        return self._identity | {"object": "chat.completion.chunk", "choices": choices}


def _thoughts(served: Document) -> Document:
    return {"reasoning_content": served["reasoning_content"]} if served.get("reasoning_content") else {}


def _choice(index: int, served: Document, **content: Document) -> Document:
    return {"index": index, **content, "finish_reason": served["finish_reason"], "logprobs": None}
