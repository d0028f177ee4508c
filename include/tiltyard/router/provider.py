"""A request to a provider's model: made from the body that a server would get, and changed until it is taken."""

import json
import re
import ssl
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
from pydantic_core import to_json

from tiltyard.errors import RequestFailed, Unanswerable, Unavailable
from tiltyard.router.answer import Document, Silent
from tiltyard.router.provider_messages import alternating, with_system, without_older_half
from tiltyard.router.provider_wire import AnswerReader, Complaint
from tiltyard.submission.messages import paragraphs
from tiltyard.submission.provider import Endpoint

_ONLY_FOR_A_SERVER = {
    *("memory", "prompt", "bot_name", "user_name"),
    *("reply_limit", "allow_truncation", "include_inputs", "include_runners_up"),
}
# A chat still means the same without these. It never goes without its tools or its response format.
_DISPENSABLE = re.compile(
    r"\b(temperature|top_p|top_k|min_p|(presence|frequency|repetition)_penalty|stop|seed|ignore_eos|(top_)?logprobs"
    r"|reasoning_effort|enable_thinking|chat_template_kwargs|parallel_tool_calls|stream_options|max_tokens)\b"
)
_LACKS_IT = re.compile(
    r"unsupported|not support|unrecognized|unknown[ _](param|name|field)|extra_forbidden|not permitted|deprecated"
    r"|only .{1,40} (supported|allowed)|cannot both",
    re.IGNORECASE,
)
_STRICT_ORDER = re.compile(r"must alternate|system role|(start|begin) with a user|last role", re.IGNORECASE)
_MOST_REMEMBERED = 256

_Lack = tuple[str, bytes]  # an option that a model refuses, and its value
_FREE_ORDER = "messages", b""
# For each model, what it has refused and then answered without.
_lacking: dict[Endpoint, frozenset[_Lack]] = defaultdict(frozenset)


@dataclass(frozen=True)
class HostedModel:
    """A provider's model, with what a submission adds to each chat."""

    endpoint: Endpoint
    system_prompt: str = ""
    options: Document = field(default_factory=dict)
    provider: str | None = None  # its name in the settings


class _SilentProvider(Silent, Unavailable):
    """Its load is other people's too, so this loses no battle."""


class ProviderRequest:
    who, empty_error, timeout_error = "provider", Unavailable, _SilentProvider
    _reader: AnswerReader  # of the latest try

    def __init__(self, name: str, hosted: HostedModel, body: Document) -> None:
        """The answer's `model` is `name`."""
        self._name, self._endpoint = name, hosted.endpoint
        self._is_chat, self._shows_input = "messages" in body, body.get("include_inputs")
        # As on a server, a text completion gets none of the submission's settings.
        self._body: Document = _chat(hosted, body) if self._is_chat else {"max_tokens": 16} | body
        self._body["model"] = hosted.endpoint.model
        if self._body.get("n") == 1:
            del self._body["n"]
        if not body["stream"]:
            del self._body["stream_options"]
        self._complaint = Complaint("", "", "")
        self._messages, self._dropped_turns = self._body.get("messages", []), 0
        self._lacks: set[_Lack] = set()
        for option, value in _lacking[self._endpoint]:
            if option in self._body and self._with_value(option) == (option, value):
                self._do_without(option)

    def post_arguments(self) -> Document:
        self._reader = AnswerReader(self._endpoint)
        url, key = self._endpoint.url("chat/completions" if self._is_chat else "completions"), self._endpoint.key
        headers = {"Authorization": f"Bearer {key}"} if key else None
        return {"url": url, "data": to_json(self._body), "headers": headers, **_connection(url)}

    def refusal(self, status: int, headers: Any, body: bytes) -> RequestFailed:
        complaint = Complaint.of(body)
        self._complaint = complaint._replace(message=self._endpoint.without_key(complaint.message))
        if status == 404 and not self._is_chat:
            return Unanswerable("the provider answered 404", "this model's provider has no text completions for it")
        return self._complaint.failure(status, headers.get("Retry-After", "").strip())

    def adapt(self, error: RequestFailed) -> bool:
        """Whether the request has changed, so that it may now be taken."""
        if not isinstance(error, Unanswerable):
            return False
        if error.context_length is not None:
            return self._shorten(error.context_length)
        message, code, param = self._complaint
        if _STRICT_ORDER.search(message) and self._is_chat and _FREE_ORDER not in self._lacks:
            self._do_without("messages")
            return True
        named = [found[0] for found in _DISPENSABLE.finditer(param or message) if found[0] in self._body]
        if is_lacked := bool(named and _LACKS_IT.search(f"{code} {message}")):
            self._do_without(named[-1] if "both" in message else named[0])
        return is_lacked

    def read(self, data: bytes) -> Document | None:
        """None for a chunk that says nothing."""
        event = self._reader.read(data)
        return event and event | self._notes()

    @property
    def is_finished(self) -> bool:
        """Not every provider ends its stream with `[DONE]`."""
        return len(self._reader.finished) >= self._body.get("n", 1)

    def note_success(self) -> None:
        """Only now is it sure that the options were to blame, and not a text that one user sent."""
        known = _lacking[self._endpoint]
        _lacking[self._endpoint] = frozenset(self._lacks | known if len(known) < _MOST_REMEMBERED else self._lacks)

    def _notes(self) -> Document:
        dropped = sorted({name for name, _ in self._lacks} - {"max_tokens", "messages", "stream_options"})
        notes = {"model": self._name, "dropped_turns": self._dropped_turns, "dropped_options": dropped}
        if self._shows_input:
            notes |= {"model_input": json.dumps(self._body["messages"], ensure_ascii=False), "reward_input": ""}
        return notes

    def _with_value(self, option: str) -> _Lack:
        """A model may refuse one temperature and take another."""
        return option, b"" if option in ("max_tokens", "messages") else to_json(self._body[option])

    def _do_without(self, option: str) -> None:
        self._lacks.add(self._with_value(option))
        value = self._body.pop(option)
        if option == "messages":
            self._body[option] = alternating(value)
        # The older name goes first, as some servers ignore the newer one, and no limit would hold.
        elif option == "max_tokens":
            self._body["max_completion_tokens"] = value

    def _shorten(self, context: int) -> bool:
        """As a server would: the reply gets half of a short context at most, and then old turns go."""
        for name in self._body.keys() & {"max_tokens", "max_completion_tokens"}:
            if 0 < context // 2 < self._body[name]:
                self._body[name] = context // 2
                return True
        if dropped := len(self._messages) - len(kept := without_older_half(self._messages)):
            self._messages, self._dropped_turns = kept, self._dropped_turns + dropped
            self._body["messages"] = alternating(kept) if _FREE_ORDER in self._lacks else kept
        return bool(dropped)


def _chat(hosted: HostedModel, body: Document) -> Document:
    """The chat's options win over the submission's, but stop words and template variables add up."""
    own = hosted.options
    chat = own | {name: value for name, value in body.items() if name not in _ONLY_FOR_A_SERVER}
    if "stop" in chat:
        chat["stop"] = list(dict.fromkeys([*own.get("stop", ()), *chat["stop"]]))
    if "chat_template_kwargs" in own:
        chat["chat_template_kwargs"] = own["chat_template_kwargs"] | chat["chat_template_kwargs"]
    if limits := list(filter(None, dict(body.get("reply_limit") or {}).values())):
        chat["max_tokens"] = min(chat["max_tokens"], *limits)
    system = paragraphs(hosted.system_prompt, body.get("memory"), body.get("prompt"))
    return chat | {"messages": with_system(system, body["messages"])}


@cache
def _connection(url: str) -> Document:
    """aiohttp's own `trust_env` would look for a proxy, and read `.netrc`, for every request."""
    parts = urlsplit(url)
    proxy = None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
    return {"proxy": proxy} | ({"ssl": _trusted()} if parts.scheme == "https" else {})


@cache
def _trusted() -> ssl.SSLContext:
    """The system's authorities and certifi's, as python.org's build for macOS has none."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context
