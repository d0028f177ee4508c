"""A judging model behind an OpenAI-compatible API."""

import json
import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from tiltyard.errors import InputError, TiltyardError, TransientError, cause_in_words
from tiltyard.submission.messages import Conversation

log = logging.getLogger(__name__)

# Together about 6,000 tokens of English, so that no case overflows a small judge's window.
TEXT_CHARACTERS = 4_000  # the persona and the scene
REPLY_CHARACTERS = 8_000  # more than a reply of the default length has
HISTORY_CHARACTERS = 8_000
MAX_DETAIL = 300
_RETRYABLE = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)
_REFUSED = (httpx.codes.BAD_REQUEST, httpx.codes.UNPROCESSABLE_ENTITY)
_MOST_WAITS, _LONGEST_WAIT_SECONDS = 4, 300


@dataclass(frozen=True)
class Completion:
    text: str  # without a reasoning model's thoughts
    was_cut: bool
    logprobs: list[tuple[str, list[tuple[str, float]]]]  # each token with the likeliest in its place, if asked for


class ChatEndpoint:
    def __init__(self, base_url: str, model: str, api_key: str | None, timeout: float = 60) -> None:
        self.model = model
        self._url = _chat_url(base_url)
        self._key = (api_key or "").strip()
        self._timeout = timeout
        self._greedy: dict[str, float] = {"temperature": 0}
        # The HTTP library would refuse it too, but would quote it.
        if not re.fullmatch(r"[!-~]*", self._key):
            raise InputError("the judge's API key has a space or a character that cannot go in a header")

    def complete(self, messages: list[dict[str, str]], **options: Any) -> Completion:
        body = {"model": self.model, "messages": messages} | options
        response = self._post_when_allowed(self._greedy | body)
        if response.status_code in _REFUSED and "temperature" in response.text:
            self._greedy = {}  # some reasoning models take no temperature but their own
            response = self._post_when_allowed(body)
        self._require_success(response)
        try:
            choice = response.json()["choices"][0]
            return Completion(
                text=choice["message"]["content"].rpartition("</think>")[2].strip(),
                was_cut=choice.get("finish_reason") == "length",
                logprobs=[
                    (place["token"], [(rival["token"], float(rival["logprob"])) for rival in place["top_logprobs"]])
                    for place in (choice.get("logprobs") or {}).get("content") or []
                ],
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            raise TransientError(f"the judge {self.model} did not answer with a chat completion") from None

    @property
    def _who(self) -> str:
        return f"the judge {self.model} at {self._url.host}"

    def _post_when_allowed(self, body: dict[str, Any]) -> httpx.Response:
        for waits in range(_MOST_WAITS):
            response = self._post(body)
            if (seconds := _seconds_to_wait(response, waits)) is None or seconds > _LONGEST_WAIT_SECONDS:
                return response
            log.info("Waiting %.0f s, as %s answered %d", seconds, self._who, response.status_code)
            time.sleep(seconds)
        return self._post(body)

    def _post(self, body: dict[str, Any]) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            return httpx.post(self._url, json=body, headers=headers, timeout=self._timeout)
        except httpx.TimeoutException:
            raise TransientError(f"{self._who} did not answer within {self._timeout:g} s") from None
        except httpx.HTTPError as error:
            raise TransientError(
                f"cannot reach {self._who}: {self.quote(cause_in_words(error))}. Check its address."
            ) from None

    def _require_success(self, response: httpx.Response) -> None:
        status = response.status_code
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            # Without the body, in which some servers repeat part of the key.
            raise TiltyardError(f"{self._who} answered {status}; check its API key")
        if not response.is_success:
            failure = TransientError if response.is_server_error or status in _RETRYABLE else TiltyardError
            raise failure(f"{self._who} answered {status}: {self.quote(response.text)}")

    def quote(self, text: str) -> str:
        return " ".join((text.replace(self._key, "***") if self._key else text).split())[:MAX_DETAIL]


def _seconds_to_wait(response: httpx.Response, waits: int) -> float | None:
    """None unless the endpoint is limiting its rate. `Retry-After` holds either seconds or a date."""
    if response.status_code not in (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.SERVICE_UNAVAILABLE):
        return None
    asked = response.headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0, float(asked))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(asked).timestamp() - time.time())
    return 2**waits if response.status_code == httpx.codes.TOO_MANY_REQUESTS else None


def _chat_url(base_url: str) -> httpx.URL:
    try:
        url = httpx.URL(base_url.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError("the judge's base URL should look like https://HOST/v1")
    base = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return url.copy_with(path=f"{base}/chat/completions")


def case_text(chat: Conversation, **replies: str) -> str:
    """As JSON, in which no text can end its own field or pose as another."""
    turns: list[dict[str, str]] = []
    room = HISTORY_CHARACTERS
    for turn in reversed(chat.messages):
        if room <= 0:
            break
        speaker = turn.name or (chat.user_name if turn.role == "user" else chat.bot_name)
        entry = {"from": speaker, "text": turn.text[-room:]}
        turns.append(entry)
        room -= len(str(entry))
    case = {
        "speaker": chat.bot_name,
        "persona": chat.memory[:TEXT_CHARACTERS],
        "scene": chat.prompt[-TEXT_CHARACTERS:],
        "conversation": turns[::-1],
        **{name: reply.strip()[:REPLY_CHARACTERS] for name, reply in replies.items()},
    }
    return json.dumps(case, ensure_ascii=False).encode(errors="replace").decode()
