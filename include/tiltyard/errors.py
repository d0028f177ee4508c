"""The errors that carry a message for a person. Anything else that is raised is a bug or an outage."""

import errno
import re
import socket

_NETWORK_FAULTS = {
    errno.ECONNREFUSED: "nothing listens at its address",
    errno.ECONNRESET: "it closed the connection",
    errno.EPIPE: "it closed the connection",
    socket.EAI_NONAME: "its host name is not known",
    socket.EAI_AGAIN: "its host name cannot be looked up",
}


class TiltyardError(Exception):
    """The work failed, and trying again would not help."""


class InputError(TiltyardError):
    """The input was refused."""


class ContextExceeded(InputError):
    """A prompt, or a prompt and its reply, is longer than the `context_length` tokens that there is room for."""

    def __init__(self, message: str, context_length: int) -> None:
        super().__init__(message)
        self.context_length = context_length


class TransientError(TiltyardError):
    """Something that Tiltyard depends on is down, so another try may succeed."""


def cause_in_words(error: BaseException) -> str:
    """A system's or a client library's error, without the error number or an empty message."""
    text = str(error).strip().partition("\n")[0]
    if number := re.search(r"\[Errno (-?\d+)\] ", text):
        return _NETWORK_FAULTS.get(int(number[1])) or text.replace(number[0], "")
    return text or ("it took too long" if "Timeout" in type(error).__name__ else "the connection broke")
