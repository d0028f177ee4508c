"""The line with which a server that fails ends its log, and from which the runtime learns why."""

from tiltyard.errors import TiltyardError, TransientError

_MARK, _PASSING_MARK = "error: ", "error: temporary: "
_MAX_CAUSE = 3500  # leaves room for a heading within one entry of a submission's log


def describe(error: Exception) -> str:
    cause = str(error) if isinstance(error, TiltyardError) else f"{type(error).__name__}: {error}"
    return (_PASSING_MARK if isinstance(error, TransientError) else _MARK) + " ".join(cause.split())[:_MAX_CAUSE]


def read(line: str) -> TiltyardError | None:
    """None if this is not such a line."""
    if line.startswith(_PASSING_MARK):
        return TransientError(line.removeprefix(_PASSING_MARK))
    return TiltyardError(line.removeprefix(_MARK)) if line.startswith(_MARK) else None
