"""A reply's length and markdown, which sway votes whatever it says."""

import re
from typing import NamedTuple

from pydantic import BaseModel, Field

_LIST_ITEM = re.compile(r"^[ \t]*(?:[-*+]|\d+[.)])[ \t]", re.MULTILINE)
_HEADER = re.compile(r"^#{1,6}[ \t]", re.MULTILINE)
_BOLD = re.compile(r"\*\*[^*\n]+\*\*|__[^_\n]+__")


class Style(NamedTuple):
    """The counts of one reply, or how two replies differ in them."""

    length: float  # in characters, as not every script has spaces between its words
    lists: float
    headers: float
    bold: float


def style_of(reply: str) -> Style:
    prose = "".join(reply.split("```")[::2])  # in code, a `#` is a comment
    return Style(len(reply.strip()), *(len(mark.findall(prose)) for mark in (_LIST_ITEM, _HEADER, _BOLD)))


def style_difference(left: str | None, right: str | None) -> Style | None:
    """Each difference over its sum, so from -1 to 1, and above 0 where the left has more. It needs both replies."""
    if left is None or right is None:
        return None
    pairs = zip(style_of(left), style_of(right), strict=True)
    return Style(*(round((one - other) / (one + other), 3) if one != other else 0.0 for one, other in pairs))


class StyleControlled(BaseModel, frozen=True):
    """A rating, or a gap between two, with length and markdown held equal. Its interval is 95%."""

    points: float | None = None
    low: float | None = None
    high: float | None = None
    battles: int = Field(0, description="Those whose replies were measured. It rests on no others.")
    cause: str | None = Field(None, description="Why it is null.")

    def in_words(self, sign: str = "") -> str | None:
        """`sign` is `+` for a gap."""
        if self.points is None:
            return None
        return f"{self.points:{sign}.0f} ({self.low:{sign}.0f} to {self.high:{sign}.0f})"


UNMEASURED = StyleControlled(cause="no rated battle has replies that were measured")
