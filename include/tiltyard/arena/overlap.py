"""What a vote file has in common with an earlier import.

Rows without ids can be alike and still be separate votes. So a row is taken for a repeat only where the two have more
in common than chance would give them.
"""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, time
from itertools import groupby, takewhile
from math import sqrt
from operator import attrgetter, eq
from typing import NamedTuple

_MANY_ROWS = 20  # distinct ones
_WINDOW, _MANY_WINDOWS = 8, 32  # the rows in a window, and the distinct windows in an order that chance does not repeat
_BLOCK, _BLOCKS = 64, 16  # the rows in a block, and how many blocks of an import are looked for in a file
_FEW = 3  # rows


class Vote(NamedTuple):
    outcome: tuple[str, str, str, str]  # left, right, winner and kind
    voter: str | None
    timestamp: datetime | None
    conversation: str | None  # its key
    replies: int | None  # their hash


class Votes:
    """Those of one file, in its order."""

    def __init__(self, rows: Sequence[Vote]) -> None:
        self.rows = rows
        self.fields = frozenset(name for name in Vote._fields if None not in map(attrgetter(name), rows))
        self._keyed: dict[frozenset[str], tuple[array[int], Counter[int]]] = {}

    def keyed(self, fields: frozenset[str]) -> tuple["array[int]", Counter[int]]:
        """A number for each row, which is the same where these fields are, and how often each number occurs."""
        if fields not in self._keyed:
            keys = array("q", map(hash, map(attrgetter(*sorted(fields)), self.rows)))
            self._keyed[fields] = keys, Counter(keys)
        return self._keyed[fields]


class Overlap:
    def __init__(self, earlier: Votes, file: Votes) -> None:
        self._earlier, self._file = earlier, file
        # A column that was added since, or texts that have expired, must not make old votes look new.
        self._fields = earlier.fields & file.fields
        self._old, self._old_counts = earlier.keyed(self._fields)
        self._new, self._new_counts = file.keyed(self._fields)
        self._shared = self._old_counts & self._new_counts
        self.size = self._shared.total()
        self._shorter = min(self._old, self._new, key=len)
        self._same_start = _leading_matches(self._old, self._new)
        self._same_end = min(
            _leading_matches(reversed(self._old), reversed(self._new)), len(self._shorter) - self._same_start
        )

    def is_certain(self, *, has_ids: bool) -> bool:
        """One holds all of the other, and that is no coincidence. It takes more to overrule a file's own ids."""
        if self.size < len(self._shorter):
            return False
        return (
            (self._is_in_order() and _is_varied(self._shorter))
            or (self._is_nearly_equal() and len(self._shared) >= _MANY_ROWS)
            or (self._rows_are_distinctive() and not has_ids)
        )

    def is_possible(self) -> bool:
        """The file could be the earlier one after it was edited, sorted or extended."""
        return (
            (self.size > 0 and self._rows_are_distinctive())
            or self._is_nearly_equal()
            or sum(map(eq, self._old, self._new)) >= 0.9 * len(self._old)
            or (self.size == len(self._old) and self._may_have_grown())
            or self._shares_a_block()
        )

    def new_places(self) -> list[int]:
        """Of the file's rows that the earlier import lacks."""
        unmatched = Counter(self._old[self._same_start : len(self._old) - self._same_end])
        places = []
        for place in range(self._same_start, len(self._new) - self._same_end):
            unmatched[self._new[place]] -= 1
            if unmatched[self._new[place]] < 0:
                places.append(place)
        return places

    def _is_in_order(self) -> bool:
        return self._same_start + self._same_end == len(self._shorter)

    def _is_nearly_equal(self) -> bool:
        """In two separate files, the counts of a row differ by about their square root."""
        differing = len(self._old) + len(self._new) - 2 * self.size
        return differing <= min(self.size, max(_FEW, sum(map(sqrt, self._shared.values())) / 4))

    def _rows_are_distinctive(self) -> bool:
        has_times = "timestamp" in self._fields and any(
            vote.timestamp and vote.timestamp.time() != time.min for vote in self._earlier.rows
        )
        return (has_times or "replies" in self._fields) and 2 * len(self._old_counts) > len(self._old)

    def _may_have_grown(self) -> bool:
        """Among few models, a large file holds all the rows of a small one by chance."""
        alike = sum(self._new_counts[key] for key in self._old_counts)
        is_most = self.size >= alike * (0.5 if len(self._shared) >= _MANY_ROWS else 0.8)
        return self._is_in_order() or (self.size > _FEW and (is_most or _is_sorted(self._file.rows)))

    def _shares_a_block(self) -> bool:
        """Whatever its times are: a spreadsheet drops their seconds."""
        old, new = (votes.keyed(self._fields - {"timestamp"})[0] for votes in (self._earlier, self._file))
        starts = [*range(0, len(old), max(len(old) // _BLOCKS, _BLOCK // 2)), max(len(old) - _BLOCK, 0)]
        blocks, whole = (old[start : start + _BLOCK] for start in starts), new.tobytes()
        return any(_is_varied(block) and block.tobytes() in whole for block in blocks)


def _leading_matches(one: Iterable[int], other: Iterable[int]) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def _is_varied(keys: Sequence[int]) -> bool:
    windows = zip(*(keys[start:] for start in range(_WINDOW)), strict=False)
    return len(set(keys)) >= _MANY_ROWS or len(set(windows)) >= _MANY_WINDOWS


def _is_sorted(votes: Sequence[Vote]) -> bool:
    """By either side, or by the winner."""
    columns = ([value for value, _ in groupby(vote.outcome[place] for vote in votes)] for place in range(3))
    return any(1 < len(runs) == len(set(runs)) for runs in columns)
