"""Values as people type them, in a form or on the command line."""

import json
import re
from contextlib import suppress
from typing import Any

from tiltyard.errors import InputError
from tiltyard.validation import TOO_DEEP, brief

# `[INST]` is a stop word, but `["You:"` was meant as a list.
_OPENS_A_LIST = re.compile(r"""\s*\[\s*["'“‘]""")  # noqa: RUF001


def with_line_breaks(text: str) -> str:
    return text.replace("\\n", "\n")


def read_list(value: Any) -> Any:
    """Ids or numbers between commas or line breaks. Anything else is left for validation to refuse."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not isinstance(value, str | list):
        return value
    items: list[Any] = []
    for item in [value] if isinstance(value, str) else value:
        items += filter(None, map(str.strip, re.split(r"[,\n]", item))) if isinstance(item, str) else [item]
    return items


def read_stop_words(text: str) -> list[Any]:
    """A JSON list, or one a line. Commas and spaces belong to the word."""
    try:
        decoded = json.loads(text)
    except RecursionError:
        raise InputError(f"stopping_words {TOO_DEEP}") from None
    except ValueError:
        decoded = None
        if _OPENS_A_LIST.match(text):
            raise InputError(
                rf'stopping_words must be JSON such as ["\n", "You:"], or one a line, not {brief(text)}'
            ) from None
    if isinstance(decoded, list | str):
        return decoded if isinstance(decoded, list) else [decoded]
    lines = [with_line_breaks(line) for line in re.split(r"\r?\n", text) if line]
    return lines or (["\n"] if text else [])
