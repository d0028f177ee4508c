"""Values as people type them, in a form or on the command line."""

import json
import re
from contextlib import suppress
from typing import Any

from tiltyard.errors import InputError
from tiltyard.validation import TOO_DEEP, brief

# `[INST]` is a stop word, but `["You:"` was meant as a list.
_OPENS_A_LIST = re.compile(r"""\s*\[\s*["'“‘]""")  # noqa: RUF001
_BETWEEN_IDS = re.compile(r"(_v\d+) +(?=\S+_v\d+\b)")
_ESCAPES = {"\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t"}  # presets.js has the same
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}


def escaped(text: str) -> str:
    """A template or a stop word on one line, as it can be typed."""
    return text.translate(str.maketrans(_ESCAPES))


def unescaped(text: str) -> str:
    """Any other backslash stands for itself."""
    return re.sub(r"\\[\\nrt]", lambda escape: _UNESCAPES[escape[0]], text)


def read_list(value: Any) -> Any:
    """Between commas or line breaks, and ids also between spaces. Anything else is left for validation to refuse."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not isinstance(value, str | list):
        return value
    items: list[Any] = []
    for item in [value] if isinstance(value, str) else value:
        if isinstance(item, str):
            items += filter(None, map(str.strip, re.split(r"[,\n]", _BETWEEN_IDS.sub(r"\1,", item))))
        else:
            items.append(item)
    return items


def read_stop_words(text: str) -> list[Any]:
    """A JSON list, or one a line. Commas and spaces belong to the word."""
    try:
        decoded = json.loads(text)
    except RecursionError:
        raise InputError(f"stopping_words {TOO_DEEP}", "stopping_words") from None
    except ValueError:
        decoded = None
        if _OPENS_A_LIST.match(text):
            raise InputError(
                rf'stopping_words must be JSON such as ["\n", "You:"], or one a line, not {brief(text)}',
                "stopping_words",
            ) from None
    if isinstance(decoded, list | str):
        return decoded if isinstance(decoded, list) else [decoded]
    lines = [unescaped(line) for line in re.split(r"\r?\n", text) if line]
    return lines or (["\n"] if text else [])


def write_stop_words(words: list[str]) -> str:
    """One a line, unless `read_stop_words` would take that for JSON."""
    with suppress(InputError):
        if words and read_stop_words(lines := "\n".join(map(escaped, words))) == words:
            return lines
    return json.dumps(words, ensure_ascii=False)
