"""A reply as a vector: its length, its style, its words and the base model's states."""

import re
import zlib
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from tiltyard.submission.messages import Conversation, paragraphs
from tiltyard.submission.votes.style import style_of

Floats = NDArray[np.floating]

_CONTEXT_CHARACTERS = 2_000
_REPEAT_CHARACTERS = 24
_BUCKETS = 384
_WORD = re.compile(r"\w+")
_APOLOGY = re.compile(r"sorry|apolog|as an ai|i cannot|i can.t", re.IGNORECASE)

# The parts of a vector.
LENGTH, STYLE, WORDS, STATES = slice(0, 3), slice(3, 18), slice(18, 18 + _BUCKETS), slice(18 + _BUCKETS, None)


class Reply(NamedTuple):
    """With the end of the conversation that it answers."""

    context: str
    text: str

    @classmethod
    def to(cls, chat: Conversation, text: str) -> Self:
        context = ""
        for turn in reversed(chat.messages):
            if len(context := paragraphs(f"{turn.prompt_role.title()}: {turn.text}", context)) > _CONTEXT_CHARACTERS:
                break
        parts = paragraphs(chat.setting, context)[-_CONTEXT_CHARACTERS:], text.strip()
        return cls(*(part.encode(errors="replace").decode() for part in parts))  # JSON can hold a lone surrogate


class Reading(BaseModel, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    """What only the base model can say of a reply."""

    tokens: int
    states: bytes  # in 16-bit floats, their mean over the reply and then over its opening


def vector(reply: Reply, reading: Reading) -> Floats:
    lengths = np.log1p([len(reply.text), len(reply.text.split()), reading.tokens])
    states = np.frombuffer(reading.states, np.float16)
    return np.concatenate([lengths, _style(reply), _words(reply.text), states], dtype=np.float32)


def repetition(text: str) -> float:
    """The share that repeats an earlier part, at its highest, so that more text cannot water it down.

    The text is read as a ring, so that even one word said twice has a half.
    """
    letters = "".join(text.casefold().split())
    ring, size = letters + letters[:_REPEAT_CHARACTERS], min(_REPEAT_CHARACTERS, len(letters))
    seen, highest = set(), 0.0
    for at in range(len(letters)):
        seen.add(ring[at : at + size])
        highest = max(highest, 1 - len(seen) / (at + 1))
    return highest


def _style(reply: Reply) -> list[float]:
    text, markdown = reply.text, style_of(reply.text)
    words, asked = _WORD.findall(text.casefold()), _WORD.findall(reply.context.casefold())
    return [
        *np.log1p([markdown.lists, markdown.headers, markdown.bold, *map(text.count, ("\n\n", "```", "!", "?"))]),
        not words,
        text[:1].isupper(),
        text.endswith(tuple('.!?"`)*')),
        bool(_APOLOGY.search(text)),
        repetition(text),
        _share(words, asked),
        _share(asked, words),
        _share(_triples(words), _triples(asked)),
    ]


def _words(text: str) -> Floats:
    """Their shares, by hash. The states blur single words, so a liking for one would take many votes to show."""
    buckets = [zlib.crc32(word.encode()) % _BUCKETS for word in _WORD.findall(text.casefold())]
    return np.sqrt(np.bincount(np.array(buckets, np.intp), minlength=_BUCKETS) / max(1, len(buckets)))


def _triples(words: list[str]) -> list[str]:
    return [" ".join(words[at : at + 3]) for at in range(len(words) - 2)]


def _share(items: list[str], among: list[str]) -> float:
    return sum(map(set(among).__contains__, items)) / max(1, len(items))
