"""Where a stream is cut for the guard, and what the judge reads of each piece."""

import json
import re

from tiltyard.judges.family_friendly.passages import SENTENCE_END, SHORTEST

LONGEST = 400  # characters
LOOK_BACK = 150

_SENTENCES = re.compile(f".*{SENTENCE_END}", re.DOTALL)
_WORDS = re.compile(r".*\s", re.DOTALL)
_SPACE = re.compile(r"\s")
_JSON_ESCAPES = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+""")


def end_of_sentences(text: str, start: int) -> int:
    """The end of the last whole sentence after `start`, or `start` while there is none."""
    if found := _SENTENCES.match(text, start + SHORTEST):
        return found.end()
    if len(text) - start < LONGEST:
        return start
    return found.end() if (found := _WORDS.match(text, start + SHORTEST)) else len(text)


def passage(text: str, start: int) -> str:
    """From a little before `start`, so that a phrase that was cut is read whole."""
    if (earlier := start - LOOK_BACK) > 0:
        space = _SPACE.search(text, earlier, earlier + SHORTEST)  # the end of a word may spell another
        return text[space.end() if space else earlier :]
    return text


def readings(text: str) -> list[str]:
    """As it is written, and as an app shows a string of JSON.

    A word can hide in either: behind `\\u` escapes, or after a backslash that would take its first letter.
    """
    unescaped = _JSON_ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)
    return [text] if unescaped == text else [text, unescaped]
