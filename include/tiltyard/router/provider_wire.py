"""What a provider's answers mean. Each speaks OpenAI's API, with its own extras and its own words for a refusal."""

import json
import re
import secrets
import time
from collections import defaultdict
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, Field, ValidationError, model_validator

from tiltyard.errors import Overloaded, RequestFailed, Unanswerable, Unavailable
from tiltyard.modeling.reasoning import Reasoning
from tiltyard.router.answer import Document
from tiltyard.submission.provider import Endpoint

_TOO_LONG = re.compile(
    r"context[ _](length|window|size)|max_model_len|prompt is too long|input token count", re.IGNORECASE
)
# Some providers answer these with 400, as if the chat were to blame.
_BAD_KEY = re.compile(r"(incorrect|invalid) api.key|api.key (is )?(not valid|invalid|expired)", re.IGNORECASE)
_BAD_ACCOUNT = re.compile(r"insufficient_quota|credit balance|invalid.model|not a valid model|model_not_found", re.I)
_THOUGHTS = Reasoning(Reasoning.of_model([]).thoughts)
_OPENINGS = {span.closings: span.opening for span in _THOUGHTS.thoughts}
_LONGEST_MARK = max(len(closing) for span in _THOUGHTS.thoughts for closing in span.closings)
_CONTEXT = re.compile(r"(?:context length is (?:only )?|max_model_len=(?:max_total_tokens=)?)(\d+)")


class Misconfigured(Unavailable):
    """The key, the address, the model's name or the account is wrong, which no further try mends."""


class _Function(BaseModel):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(BaseModel, extra="allow"):  # some providers need their extras back in the next request
    index: int | None = None
    function: _Function = _Function()


class _Said(BaseModel):
    content: str | None = None
    reasoning_content: str | None = Field(None, validation_alias=AliasChoices("reasoning_content", "reasoning"))
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None

    @model_validator(mode="before")
    @classmethod
    def _join_parts(cls, given: Any) -> Any:
        """Mistral's models that think give a list of parts."""
        if not (isinstance(given, dict) and isinstance(parts := given.get("content"), list)):
            return given
        thoughts = [each for part in parts if isinstance(part, dict) for each in part.get("thinking") or ()]
        return given | {"content": _text_of(parts), "reasoning_content": _text_of(thoughts)}


def _text_of(parts: list[Any]) -> str:
    return "".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))


class _Choice(BaseModel):
    index: int = 0
    finish_reason: str | None = None
    message: _Said | None = None
    delta: _Said | None = None
    text: str | None = None
    logprobs: Any = None


class _Usage(BaseModel):
    prompt_tokens: int = Field(ge=0, lt=2**31)
    completion_tokens: int = Field(0, ge=0, lt=2**31)
    total_tokens: int = Field(0, lt=2**31)


class _Event(BaseModel):
    """A completion or a chunk, without what would tell its provider in a blind battle."""

    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    type: str | None = Field(None, exclude=True)
    error: Any = Field(None, exclude=True)

    @property
    def has_failed(self) -> bool:
        is_empty = self.choices is None and not self.usage and self.type != "ping"
        return is_empty or bool(self.error) or any(each.finish_reason == "error" for each in self.choices or ())


class _Splitter:
    """A vLLM without a reasoning parser leaves thoughts in the text, where a judge would take them for the reply."""

    def __init__(self) -> None:
        self._text, self._sent, self._is_answering = "", 0, False

    def add(self, piece: str, is_last: bool) -> tuple[str, str]:
        """What is new of the thoughts, and of the answer."""
        if self._is_answering:
            return "", piece
        parts = _THOUGHTS.split(text := self._text + piece)
        thoughts = parts.thoughts if is_last or not parts.awaited else parts.thoughts[:-_LONGEST_MARK].rstrip()
        answer = "" if parts.is_unsure and not is_last else parts.answer
        new = thoughts[self._sent :]
        self._text, self._sent, self._is_answering = text, self._sent + len(new), bool(answer)
        # Only what is held back is read again. One letter before it keeps the spaces that it may begin with.
        if parts.awaited and new and text.rstrip().endswith(held := parts.thoughts[self._sent - 1 :]):
            self._text, self._sent = _OPENINGS[parts.awaited] + text[text.rindex(held) :], 1
        return new, answer


class AnswerReader:
    """Gives one answer's events the shape that our own servers give them."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.finished: set[int] = set()
        self._endpoint, self._calls = endpoint, 0
        self._splitters: dict[int, _Splitter] = defaultdict(_Splitter)  # by choice

    def read(self, data: bytes) -> Document | None:
        """Empty choices are left out. Until one says something, the reply can still come from another model."""
        try:
            event = _Event.model_validate_json(data)
        except ValidationError:
            raise Unavailable("the provider's answer is not a completion") from None
        if event.has_failed:
            raise Unavailable("the provider failed", self._endpoint.without_key(Complaint.of(data).message))
        found = event.model_dump(exclude_none=True)
        found["choices"] = list(filter(None, map(self._choice, found.get("choices", ()))))
        if usage := found.get("usage"):  # Gemini counts thoughts only in the total
            usage["total_tokens"] = max(usage["total_tokens"], usage["prompt_tokens"] + usage["completion_tokens"])
            usage["completion_tokens"] = usage["total_tokens"] - usage["prompt_tokens"]
        return found if found["choices"] or usage else None

    def _choice(self, choice: Document) -> Document | None:
        if is_last := bool(choice.setdefault("finish_reason", None) or "message" in choice):
            self.finished.add(choice["index"])
        if "text" in choice and choice.keys().isdisjoint({"message", "delta"}):
            return choice if is_last or choice["text"] else None
        said = choice["message"] if "message" in choice else choice.setdefault("delta", {})
        self._set_thoughts_apart(choice["index"], said, is_last)
        for call in said.get("tool_calls", ()):
            if call["function"].get("name"):  # which a call's first piece has
                call["id"], self._calls = call.get("id") or f"call_{secrets.token_hex(8)}", self._calls + 1
            if "message" not in choice:
                call.setdefault("index", max(0, self._calls - 1))
        return choice if is_last or any(said.values()) else None

    def _set_thoughts_apart(self, index: int, said: Document, is_last: bool) -> None:
        thoughts, said["content"] = self._splitters[index].add(said.get("content", ""), is_last)
        if thoughts:
            said["reasoning_content"] = said.get("reasoning_content", "") + thoughts


class Complaint(NamedTuple):
    """The body of an error."""

    message: str
    code: str
    param: str

    @classmethod
    def of(cls, body: bytes) -> "Complaint":
        text = body.decode(errors="replace")
        with suppress(ValueError):
            match json.loads(text):
                case {"error": dict(error)} | [{"error": dict(error)}] | ({"message": str()} as error):
                    return cls(*(str(error.get(name) or "") for name in cls._fields))
                case other:  # written again, so that a key in it is spelled without escapes
                    text = json.dumps(other, ensure_ascii=False)
        return cls(text, "", "")

    def failure(self, status: int, retry_after: str = "") -> RequestFailed:
        """A provider's own fault says nothing of its model, so it loses no battle."""
        summary, said = f"the provider answered {status}", f"{self.code} {self.message}"
        if status == 401 or _BAD_KEY.search(said):  # without the message, in which some repeat a part of the key
            return Misconfigured(f"{summary}; check its API key")
        if 300 <= status < 400:
            return Misconfigured(f"{summary}, a redirect, which is not followed; set base_url to the final address")
        if status in (402, 403, 404, 405) or _BAD_ACCOUNT.search(said):
            return Misconfigured(summary, self.message)
        if status == 429:
            return Overloaded(summary, self.message, _seconds(retry_after))
        if status not in (400, 413, 422):
            return Unavailable(summary, self.message, _seconds(retry_after))
        if not _TOO_LONG.search(said):
            return Unanswerable(summary, self.message)
        return Unanswerable(summary, self.message, int(found[1]) if (found := _CONTEXT.search(self.message)) else 0)


def _seconds(retry_after: str) -> float | None:
    """The header holds either seconds or a date."""
    if re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after):
        return float(retry_after)
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
