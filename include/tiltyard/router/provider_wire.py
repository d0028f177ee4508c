"""What a provider's answers mean. Each speaks OpenAI's API, with its own extras and its own words for a refusal."""

import json
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, Field

from tiltyard.errors import Overloaded, RequestFailed, Unanswerable, Unavailable

_TOO_LONG = re.compile(r"context[ _](length|window|size)|max_model_len|prompt is too long", re.IGNORECASE)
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
    total_tokens: int | None = None


class ProviderEvent(BaseModel):
    """A completion or a chunk, without what would tell its provider in a blind battle."""

    choices: list[_Choice] | None = None
    usage: _Usage | None = None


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
        summary = f"the provider answered {status}"
        if status in (401, 403):  # without the message, in which some repeat a part of the key
            return Misconfigured(f"{summary}; check its API key")
        if 300 <= status < 400:
            return Misconfigured(f"{summary}, a redirect, which is not followed; set base_url to the final address")
        if status in (402, 404, 405) or self.code == "insufficient_quota":
            return Misconfigured(summary, self.message)
        if status == 429:
            return Overloaded(summary, self.message, _seconds(retry_after))
        if status not in (400, 413, 422):
            return Unavailable(summary, self.message, _seconds(retry_after))
        if not _TOO_LONG.search(f"{self.code} {self.message}"):
            return Unanswerable(summary, self.message)
        return Unanswerable(summary, self.message, int(found[1]) if (found := _CONTEXT.search(self.message)) else 0)


def _seconds(retry_after: str) -> float | None:
    """The header holds either seconds or a date."""
    if re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after):
        return float(retry_after)
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
