"""Finding a text in any letter case. LIKE knows only A to Z in SQLite, and in PostgreSQL under the C locale."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import sqlalchemy as sa

_LAST_CASED = 0x1E943  # no later character has a case


def contains(db: sa.Connection, columns: Iterable[sa.ColumnElement[Any]], text: str) -> sa.ColumnElement[bool]:
    """Whether any of the columns holds the text. The pattern spells out each letter's cases."""
    if db.dialect.name == "sqlite" and text.isascii():  # LIKE is several times quicker
        return sa.or_(*(column.contains(text, autoescape=True) for column in columns))
    letters = [_cases().get(letter.casefold(), letter) for letter in text]
    if db.dialect.name == "sqlite":
        pattern = "".join(f"[{each}]" if len(each) > 1 or each in "*?[" else each for each in letters)
        return sa.or_(*(column.bool_op("GLOB")(f"*{pattern}*") for column in columns))
    pattern = "".join(f"(?:{'|'.join(map(re.escape, each))})" for each in letters)
    return sa.or_(*(column.regexp_match(pattern) for column in columns))


@cache
def _cases() -> dict[str, str]:
    """The characters that fold to each text. Upper and lower case alone would miss the final sigma, for one."""
    found: dict[str, str] = defaultdict(str)
    for letter in map(chr, range(_LAST_CASED + 1)):
        if letter.lower() != letter.upper():
            found[letter.casefold()] += letter
    return dict(found)
