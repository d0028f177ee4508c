"""An HTTP client for one model server, safe to share among threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import httpx
from pydantic import BaseModel, Field, ValidationError

from tiltyard.errors import TransientError, cause_in_words
from tiltyard.submission.chat import EVENT_STREAM, ChatAnswer, ChatRequest, ReplyLimit
from tiltyard.submission.scores.measurements import Hardware, MemoryUse, Workload

AnswerT = TypeVar("AnswerT", bound=BaseModel)

MAX_DETAIL = 300


class RequestFailed(TransientError):
    """The model server gave no usable answer."""


class Unavailable(RequestFailed):
    """The model server could not take the request, which says nothing of its model."""


class Overloaded(Unavailable):
    """The model server has no room for another request."""


class Unanswerable(RequestFailed):
    """The model server refused the request itself, such as one whose names leave no room in its window."""


_FAILURES: dict[int, type[RequestFailed]] = {429: Overloaded, 422: Unanswerable, 503: Unavailable}


class _Info(BaseModel):
    hardware: Hardware


class _Variants(BaseModel):
    refused: dict[str, str]


class _Counted(BaseModel):
    input_tokens: int
    output_tokens: int


class _Choice(BaseModel):
    text: str


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class _ChatEvent(BaseModel):
    text: str = ""
    answer: ChatAnswer | None = None
    error: str | None = None


class ServerClient:
    def __init__(self, endpoint: str, timeout: float) -> None:
        self._timeout = timeout
        self._http = httpx.Client(
            base_url=endpoint,
            timeout=timeout,
            trust_env=False,
            # A cap would queue requests here and offer the server less load than the level says.
            limits=httpx.Limits(max_connections=None),
            # Reusing a connection just as the server drops it would count as the model's error.
            headers={"Connection": "close"},
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    def chat(self, request: ChatRequest, limit: ReplyLimit | None = None) -> ChatAnswer:
        query = limit.model_dump(exclude_none=True) if limit else None
        return self._call("POST", "/chat", ChatAnswer, request.model_dump(), query)

    def stream_chat(self, request: ChatRequest, on_text: Callable[[str], None]) -> ChatAnswer:
        """`on_text` is given the reply so far. A server of 0.1.0 sends only the whole answer."""
        asking = self._http.stream("POST", "/chat", json=request.model_dump(), headers={"Accept": EVENT_STREAM})
        with self._explaining("/chat"), asking as response:
            if not response.headers.get("Content-Type", "").startswith(EVENT_STREAM):
                return _read(response, ChatAnswer)
            text = ""
            for event in map(_ChatEvent.model_validate_json, _event_data(response)):
                if event.answer:
                    return event.answer
                if event.error:
                    raise RequestFailed(f"the server failed: {event.error[:MAX_DETAIL]}")
                on_text(text := text + event.text)
        raise RequestFailed("the connection to the server broke before its answer was whole")

    def hardware(self) -> Hardware:
        return self._call("GET", "/info", _Info).hardware

    def memory(self) -> MemoryUse:
        return self._call("GET", "/memory", MemoryUse)

    def refused_variants(self) -> dict[str, str]:
        """Of a shared server, asked at its root. Each comes with its cause."""
        return self._call("GET", "/variants", _Variants).refused

    def next_token(self, prompt_ids: list[int]) -> str:
        """The text of the token that the model ranks first."""
        body = {"prompt": prompt_ids, "max_tokens": 1, "temperature": 0, "ignore_eos": True}
        return self._call("POST", "/v1/completions", _Completion, body).choices[0].text

    def profile(self, text: str, workload: Workload) -> None:
        """Have the server do one request of exactly the workload's lengths, on the start of the text."""
        body = {"text": text, "input_tokens": workload.input_tokens, "output_tokens": workload.output_tokens}
        counted = self._call("POST", "/profile", _Counted, body)
        if (counted.input_tokens, counted.output_tokens) != (workload.input_tokens, workload.output_tokens):
            raise RequestFailed(
                f"the server counted {counted.input_tokens} tokens in and {counted.output_tokens} out, "
                f"not {workload.input_tokens} and {workload.output_tokens}"
            )

    def _call(self, method: str, route: str, answer: type[AnswerT], body: object = None, query: Any = None) -> AnswerT:
        with self._explaining(route):
            return _read(self._http.request(method, route, json=body, params=query), answer)

    @contextmanager
    def _explaining(self, route: str) -> Iterator[None]:
        try:
            yield
        except httpx.TimeoutException as error:
            raise RequestFailed(f"the server did not answer within {self._timeout:g} s") from error
        except httpx.ConnectError as error:
            raise Unavailable(f"cannot connect to the server: {cause_in_words(error)}") from error
        except httpx.HTTPError as error:
            raise Unavailable(f"the connection to the server broke: {cause_in_words(error)}") from error
        except ValidationError as error:
            raise RequestFailed(f"the server's answer to {route} is malformed") from error


def _read(response: httpx.Response, answer: type[AnswerT]) -> AnswerT:
    content = response.read()
    if response.status_code != httpx.codes.OK:
        failure = _FAILURES.get(response.status_code, RequestFailed)
        raise failure(f"the server answered {response.status_code}: {_detail(response)}")
    return answer.model_validate_json(content)


def _event_data(response: httpx.Response) -> Iterator[bytes]:
    """Not by `iter_lines`, which also ends a line at characters that JSON leaves in a text."""
    unread = b""
    for chunk in response.iter_bytes():
        *events, unread = (unread + chunk).split(b"\n\n")
        yield from (event.removeprefix(b"data: ") for event in events)


def _detail(response: httpx.Response) -> str:
    """The server's own explanation, as one short line for the log."""
    try:
        detail = response.json()["detail"]
    except (ValueError, LookupError, TypeError):
        detail = None
    # Structured details quote the request, which does not belong in a log.
    return " ".join(detail.split())[:MAX_DETAIL] if isinstance(detail, str) else response.reason_phrase
