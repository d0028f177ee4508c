"""A request to a provider's model: made from the body that a server would get, and changed until it is taken."""

import json
import re
import ssl
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
from pydantic import ValidationError
from pydantic_core import to_json

from tiltyard.errors import RequestFailed, Unanswerable, Unavailable
from tiltyard.router.answer import Document
from tiltyard.router.provider_wire import Complaint, ProviderEvent
from tiltyard.submission.messages import paragraphs
from tiltyard.submission.provider import Endpoint

_ONLY_FOR_A_SERVER = {"memory", "bot_name", "user_name", "reply_limit", "allow_truncation", "include_inputs"}
# A chat still means the same without these. It never goes without its tools or its response format.
_DISPENSABLE = re.compile(
    r"\b(temperature|top_p|top_k|min_p|(presence|frequency|repetition)_penalty|stop|seed|ignore_eos|(top_)?logprobs"
    r"|reasoning_effort|enable_thinking|chat_template_kwargs|parallel_tool_calls|stream_options|max_tokens)\b"
)
_LACKS_IT = re.compile(
    r"unsupported|not support|unrecognized|unknown[ _](param|name|field)|extra_forbidden|not permitted|deprecated"
    r"|only .{1,40} (supported|allowed)",
    re.IGNORECASE,
)
_MOST_REMEMBERED = 256
# For each model, the options that it has refused and then answered without, each with the value.
_lacking: dict[Endpoint, set[tuple[str, bytes]]] = defaultdict(set)


@dataclass(frozen=True)
class HostedModel:
    """A provider's model, with what a submission adds to each chat."""

    endpoint: Endpoint
    system_prompt: str = ""
    options: Document = field(default_factory=dict)


class ProviderRequest:
    who = "provider"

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
        self._left_out: set[tuple[str, bytes]] = set()
        self._dropped_turns = self._calls = 0
        self._unfinished = set(range(body.get("n", 1)))
        for option in _lacking[self._endpoint] & set(map(self._with_value, filter(_DISPENSABLE.fullmatch, self._body))):
            self._leave_out(option[0])

    def post_arguments(self) -> Document:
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
        named = (found[0] for found in _DISPENSABLE.finditer(param or message) if found[0] in self._body)
        if lacked := _LACKS_IT.search(f"{code} {message}") and next(named, None):
            self._leave_out(lacked)
        return bool(lacked)

    def read(self, data: bytes) -> Document | None:
        """None for a chunk that says nothing, so that the reply has not begun and can still come from another model."""
        try:
            event = ProviderEvent.model_validate_json(data)
        except ValidationError:
            raise Unavailable("the provider's answer is not a completion") from None
        if not (event.choices is not None or event.usage) or any(
            c.finish_reason == "error" for c in event.choices or ()
        ):
            raise Unavailable("the provider failed", self._endpoint.without_key(Complaint.of(data).message))
        found = event.model_dump(exclude_none=True)
        found["choices"] = list(filter(None, map(self._choice, found.get("choices", ()))))
        if usage := found.get("usage"):
            usage.setdefault("total_tokens", usage["prompt_tokens"] + usage["completion_tokens"])
        return found | self._notes() if found["choices"] or usage else None

    @property
    def is_finished(self) -> bool:
        """Not every provider ends its stream with `[DONE]`."""
        return not self._unfinished

    def note_success(self) -> None:
        """Only now is it sure that the options were to blame, and not a text that one user sent."""
        if len(known := _lacking[self._endpoint]) > _MOST_REMEMBERED:
            known.clear()
        known |= self._left_out

    def _choice(self, choice: Document) -> Document | None:
        if choice.setdefault("finish_reason", None):
            self._unfinished.discard(choice["index"])
        if "message" in choice:
            return choice
        for call in (delta := choice.get("delta", {})).get("tool_calls", ()):
            self._calls += bool(call.get("id"))
            call.setdefault("index", max(0, self._calls - 1))
        return choice if choice["finish_reason"] or choice.get("text") or any(delta.values()) else None

    def _notes(self) -> Document:
        dropped = sorted({name for name, _ in self._left_out} - {"max_tokens", "stream_options"})
        notes = {"model": self._name, "dropped_turns": self._dropped_turns, "dropped_options": dropped}
        if self._shows_input:
            notes |= {"model_input": json.dumps(self._body["messages"], ensure_ascii=False), "reward_input": ""}
        return notes

    def _with_value(self, option: str) -> tuple[str, bytes]:
        """A model may refuse one temperature and take another. It lacks `max_tokens` whatever the value."""
        return option, b"" if option == "max_tokens" else to_json(self._body[option])

    def _leave_out(self, option: str) -> None:
        self._left_out.add(self._with_value(option))
        value = self._body.pop(option)
        # The older name goes first, as some servers ignore the newer one, and no limit would hold.
        if option == "max_tokens":
            self._body["max_completion_tokens"] = value

    def _shorten(self, context: int) -> bool:
        """As a server would: the reply gets half of a short context at most, and then old turns go."""
        for name in self._body.keys() & {"max_tokens", "max_completion_tokens"}:
            if 0 < context // 2 < self._body[name]:
                self._body[name] = context // 2
                return True
        messages = self._body.get("messages", [])
        first = len(_opening(messages))
        # What is kept begins with a user's turn, so no tool's result loses its call.
        if not (starts := [at for at, each in enumerate(messages) if at > first and each["role"] == "user"]):
            return False
        kept = starts[(len(starts) - 1) // 2]
        self._body["messages"] = messages[:first] + messages[kept:]
        self._dropped_turns += kept - first
        return True


def _chat(hosted: HostedModel, body: Document) -> Document:
    """The chat's options win over the submission's, but stop words and template variables add up."""
    own = hosted.options
    chat = own | {name: value for name, value in body.items() if name not in {*_ONLY_FOR_A_SERVER, "prompt"}}
    if "stop" in chat:
        chat["stop"] = list(dict.fromkeys([*own.get("stop", ()), *chat["stop"]]))
    if "chat_template_kwargs" in own:
        chat["chat_template_kwargs"] = own["chat_template_kwargs"] | chat["chat_template_kwargs"]
    if limits := list(filter(None, dict(body.get("reply_limit") or {}).values())):
        chat["max_tokens"] = min(chat["max_tokens"], *limits)
    messages = list(map(_with_valid_name, body["messages"]))
    if system := paragraphs(hosted.system_prompt, body.get("memory"), body.get("prompt")):
        # One system message, as many templates take no more.
        opening = _opening(messages)[:1]
        first = (opening or [{"role": "system", "content": ""}])[0]
        messages[: len(opening)] = [first | {"content": paragraphs(system, first["content"])}]
    return chat | {"messages": messages}


def _opening(messages: list[Document]) -> list[Document]:
    return list(takewhile(lambda message: message["role"] in ("system", "developer"), messages))


def _with_valid_name(message: Document) -> Document:
    """OpenAI refuses a name with a space, which a character may well have."""
    if re.fullmatch(r"[\w-]{0,64}", name := message.get("name", ""), re.ASCII):
        return message
    signed = message | {"content": f"{name}: {message['content']}"}
    del signed["name"]
    return signed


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
