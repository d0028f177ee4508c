"""Recent prompts' keys and values, so that the next turn of a conversation computes only what is new."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Generic, TypeVar

CacheT = TypeVar("CacheT")

MIN_TOKENS = 16  # copying fewer saves nothing
MAX_ENTRIES = 256  # each lookup reads them all


class PrefixCache(Generic[CacheT]):
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: OrderedDict[tuple[int, ...], tuple[CacheT, int]] = OrderedDict()  # least recently used first

    @property
    def nbytes(self) -> int:
        return sum(size for _, size in self._entries.values())

    def longest(self, ids: Sequence[int]) -> tuple[CacheT | None, int]:
        """The entry that shares the longest start with these ids, and that length."""
        shared, key = max(((_shared_length(ids, key), key) for key in self._entries), default=(0, ()))
        if shared < MIN_TOKENS:
            return None, 0
        self._entries.move_to_end(key)
        return self._entries[key][0], shared

    def add(self, ids: Sequence[int], cache: CacheT, nbytes: int) -> None:
        if len(ids) < MIN_TOKENS or nbytes > self._max_bytes:
            return
        key = tuple(ids)
        for earlier_turn in [other for other in self._entries if key[: len(other)] == other]:
            del self._entries[earlier_turn]
        self._entries[key] = cache, nbytes
        while self.nbytes > self._max_bytes or len(self._entries) > MAX_ENTRIES:
            self._entries.popitem(last=False)


def _shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
