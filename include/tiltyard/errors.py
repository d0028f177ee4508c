"""The errors that carry a message for a person. Anything else that is raised is a bug or an outage."""

import errno
import json
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass

_MAX_DETAIL = 300
_NETWORK_FAULTS = {
    errno.ECONNREFUSED: "nothing listens at its address",
    errno.ECONNRESET: "it closed the connection",
    errno.EPIPE: "it closed the connection",
    socket.EAI_NONAME: "its host name is not known",
    socket.EAI_AGAIN: "its host name cannot be looked up",
}


class TiltyardError(Exception):
    """The work failed, and trying again would not help."""


@dataclass(frozen=True)
class Problem:
    """One mistake in an input. Where the message names a second field, that stands in backticks."""

    message: str
    field: str | None = None  # such as `top_p` or `messages.0.role`

    @property
    def key(self) -> str | None:
        return self.field and self.field.partition(".")[0]


class InputError(TiltyardError):
    """The input was refused. A form shows each of the `problems` at its field."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.problems = [Problem(message, field)]

    @staticmethod
    def of(problems: Iterable[Problem]) -> "InputError":
        found = list(problems)
        error = InputError("; ".join(problem.message for problem in found))
        error.problems = found
        return error


class ContextExceeded(InputError):
    """A prompt, or a prompt and its reply, is longer than the `context_length` tokens that there is room for."""

    def __init__(self, message: str, context_length: int) -> None:
        super().__init__(message)
        self.context_length = context_length


class TransientError(TiltyardError):
    """Something that Tiltyard depends on is down, so another try may succeed."""


class RequestFailed(TransientError):
    """A model server gave no usable answer. The `summary` names no address and no model; the `detail` may."""

    def __init__(self, summary: str, detail: str = "", retry_after: float | None = None) -> None:
        """`retry_after` is how many seconds a server or a provider asks to be left alone."""
        self.summary, self.detail, self.retry_after = summary, " ".join(detail.split())[:_MAX_DETAIL], retry_after
        super().__init__(f"{summary}: {self.detail}" if self.detail else summary)

    @staticmethod
    def of(status: int, body: bytes) -> "RequestFailed":
        """From a server's refusal. A detail that is not a text quotes the request, which does not belong in a log."""
        try:
            refusal = dict(json.loads(body))
        except (ValueError, TypeError):
            refusal = {}
        cause = f"the server answered {status}", detail if isinstance(detail := refusal.get("detail"), str) else ""
        if status in (413, 422):
            return Unanswerable(*cause, context_length=refusal.get("context_length"))
        if status == 429:
            return Overloaded(*cause, retry_after=refusal.get("retry_after"))
        return (Unavailable if status == 503 else RequestFailed)(*cause)


class Unavailable(RequestFailed):
    """The model server could not take the request, which says nothing of its model."""


class Overloaded(Unavailable):
    """The model server has no room for another request."""


class Unanswerable(RequestFailed):
    """The server refused the request itself. If that was too long, `context_length` is its room, or 0 if unknown."""

    def __init__(self, summary: str, detail: str = "", context_length: int | None = None) -> None:
        super().__init__(summary, detail)
        self.context_length = context_length


def cause_in_words(error: BaseException) -> str:
    """A system's or a client library's error, without the error number or an empty message."""
    text = str(error).strip().partition("\n")[0]
    if number := re.search(r"\[Errno (-?\d+)\] ", text):
        return _NETWORK_FAULTS.get(int(number[1])) or text.replace(number[0], "")
    return text or ("it took too long" if "Timeout" in type(error).__name__ else "the connection broke")
