"""An HTTP client for one model server, safe to share among threads."""

from typing import Self, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from tiltyard.errors import TransientError
from tiltyard.submission.chat import ChatAnswer, ChatRequest
from tiltyard.submission.measurements import Hardware, Workload

AnswerT = TypeVar("AnswerT", bound=BaseModel)

MAX_DETAIL = 300


class RequestFailed(TransientError):
    """The model server gave no usable answer."""


class Overloaded(RequestFailed):
    """The model server has no room for another request."""


class Unanswerable(RequestFailed):
    """The model server refused the request itself, such as one whose names leave no room in its window."""


_FAILURES: dict[int, type[RequestFailed]] = {429: Overloaded, 422: Unanswerable}


class _Info(BaseModel):
    hardware: Hardware


class _Counted(BaseModel):
    input_tokens: int
    output_tokens: int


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

    def chat(self, request: ChatRequest) -> ChatAnswer:
        return self._call("POST", "/chat", ChatAnswer, request.model_dump())

    def hardware(self) -> Hardware:
        return self._call("GET", "/info", _Info).hardware

    def profile(self, text: str, workload: Workload) -> None:
        """Have the server do one request of exactly the workload's lengths, on the start of the text."""
        body = {"text": text, "input_tokens": workload.input_tokens, "output_tokens": workload.output_tokens}
        counted = self._call("POST", "/profile", _Counted, body)
        if (counted.input_tokens, counted.output_tokens) != (workload.input_tokens, workload.output_tokens):
            raise RequestFailed(
                f"the server counted {counted.input_tokens} tokens in and {counted.output_tokens} out, "
                f"not {workload.input_tokens} and {workload.output_tokens}"
            )

    def _call(self, method: str, route: str, answer: type[AnswerT], body: object = None) -> AnswerT:
        try:
            response = self._http.request(method, route, json=body)
        except httpx.TimeoutException as error:
            raise RequestFailed(f"the server did not answer within {self._timeout:g} s") from error
        except httpx.ConnectError as error:
            raise RequestFailed(f"cannot connect to the server: {error}") from error
        except httpx.HTTPError as error:
            raise RequestFailed(f"the connection to the server broke: {error}") from error
        if response.status_code != httpx.codes.OK:
            failure = _FAILURES.get(response.status_code, RequestFailed)
            raise failure(f"the server answered {response.status_code}: {_detail(response)}")
        try:
            return answer.model_validate_json(response.content)
        except ValidationError as error:
            raise RequestFailed(f"the server's answer to {route} is malformed") from error


def _detail(response: httpx.Response) -> str:
    """The server's own explanation, as one short line for the log."""
    try:
        detail = response.json()["detail"]
    except (ValueError, LookupError, TypeError):
        detail = None
    # Structured details quote the request, which does not belong in a log.
    return " ".join(detail.split())[:MAX_DETAIL] if isinstance(detail, str) else response.reason_phrase
