"""Finds why vLLM failed, in output where several processes print tracebacks about each other."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

# As in "(EngineCore pid=7) ERROR 01-31 12:00:00 [core.py:1433] ". Any part may be absent.
_PREFIX = re.compile(r"(\([\w ]+ pid=\d+\) ?)*((?P<level>[A-Z]+) [\d-]+ [\d:.]+ \[\S+\] ?)?(\[rank\d+\]: ?)?")
_EXCEPTION = re.compile(r"(\w+\.)*(?P<text>\w*(Error|Exception)(: .*)?)")
_USAGE_ERROR = re.compile(r"[\w. -]+: error: (?P<text>.+)")
_POINTS_ELSEWHERE = re.compile(r"See (root cause|stack trace)|EngineDeadError|CancelledError|Error: cancelled")
_ENGINE_GONE = re.compile(r"engine core exited unexpectedly|Failed core proc\(s\): \{.*: -9\}")


def find_cause(output: Iterable[str]) -> str | None:
    """The last exception that says something of its own, or else the death of one of vLLM's processes."""
    output = list(output)
    lines = list(_unprefixed(output))
    cause, is_ignored = None, False
    for number, line in enumerate(lines):
        if line.startswith("Exception ignored"):  # Python's words for a failure in a destructor
            is_ignored = True
        elif found := _EXCEPTION.fullmatch(line) or _USAGE_ERROR.fullmatch(line):
            if not (is_ignored or _POINTS_ELSEWHERE.search(line)):
                cause = _with_reasons(found["text"], lines[number + 1 :])
            is_ignored = False
    return cause or next((line for line in lines if " died unexpectedly" in line), None) or _silent_death(output)


def _with_reasons(exception: str, following: list[str]) -> str:
    """vLLM's kernel choice and pydantic both give their reasons on indented lines below."""
    indented = takewhile(lambda line: line.startswith(" "), following)
    reasons = [line.partition(" [type=")[0].strip() for line in indented if "errors.pydantic.dev" not in line]
    return f"{exception.rstrip(':')}: {'; '.join(reasons)}" if reasons else exception


def _silent_death(output: list[str]) -> str | None:
    """A killed engine core leaves only a warning, or while it starts an error that points at nothing."""
    if any(_ENGINE_GONE.search(line) for line in output):
        return "its engine died without an error, most likely killed for lack of memory"
    return None


def _unprefixed(output: Iterable[str]) -> Iterator[str]:
    """Tracebacks that are logged below the level of an error are ones that vLLM recovered from."""
    for line in output:
        if (prefix := _PREFIX.match(line)) and prefix["level"] not in ("DEBUG", "INFO", "WARNING"):
            yield line[prefix.end() :].rstrip()
