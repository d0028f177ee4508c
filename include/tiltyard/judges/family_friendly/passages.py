"""Cuts a text into the parts that a judge reads."""

import re
from collections.abc import Iterator

SENTENCE_END = r"""(?:[.!?\u2026]["'\u201d\u2019)\]*_]*\s|[\n\u3002\uff01\uff1f])"""
SHORTEST = 20  # characters. "1." or "Oh!" goes with the next sentence, as each reading costs a pass of the judge
_LONGEST, _SHARED = 240, 40

_SENTENCE = re.compile(rf".{{{SHORTEST}}}.*?{SENTENCE_END}|.+", re.DOTALL)


def sentences(text: str) -> list[str]:
    """A very long one is cut further."""
    found = (part for each in _SENTENCE.findall(text) for part in overlapping(each.strip(), _LONGEST, _SHARED))
    return [each for each in found if each]


def overlapping(text: str, longest: int, shared: int) -> Iterator[str]:
    """Cut at spaces where there are any: half of a harmless word may be a rude one."""
    start = 0
    while (end := start + longest) < len(text):
        end = text.rfind(" ", end - shared, end) + 1 or end
        yield text[start:end]
        start = end - shared
        start = text.rfind(" ", start - shared, start) + 1 or start
    yield text[start:]
