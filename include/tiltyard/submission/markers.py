"""The texts by which a prompt format opens and ends its turns, and how a message is kept from writing one."""

import re
from collections.abc import Iterable, Iterator

_TAG = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_SHORT = 2  # a marker of so few characters, such as "Q:", is one only at the start of a line


class Markers:
    """Defuses a marker with a space before its last character, which loses nothing: `Bot :`, `<|im_end| >`."""

    def __init__(self, words: Iterable[str] = (), tokens: Iterable[str] = ()) -> None:
        """A token counts wherever it stands, since that is how a tokenizer finds it."""
        places = [*(_start_of(word) + _before_end(word) for word in set(words)), *map(_before_end, set(tokens))]
        self._pattern = re.compile("|".join(sorted(places)) or "(?!)", re.MULTILINE)

    def defuse(self, text: str) -> str:
        count = 1
        while count:  # markers may overlap
            text, count = self._pattern.subn(r"\g<0> ", text)
        return text


def markers_in(written: str, opens_turn: bool = True) -> Iterator[str]:
    """Of a text that a format writes beside a message: its tags, and a label or heading at its end."""
    yield from (tags := _TAG.findall(written))
    lines = [line.strip() for line in _TAG.sub("\n", written).splitlines() if line.strip()]
    # After a tag, a speaker's name opens nothing.
    labels = (line for line in lines[-2:] if not (tags and "_name}" in line))
    yield from (line for line in labels if line.endswith(":") or line.startswith("#"))
    if opens_turn and not tags:
        yield from lines[-1:]


def _start_of(word: str) -> str:
    if len(word) <= _SHORT:
        return "^"
    return r"(?<!\w)" if word[0].isalnum() else ""


def _before_end(word: str) -> str:
    return f"{re.escape(word[:-1])}(?={re.escape(word[-1])})"
