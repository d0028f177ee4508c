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
        # By adapter and prompt, the least recently used first. Another adapter's keys and values would be wrong.
        self._entries: OrderedDict[tuple[str, tuple[int, ...]], tuple[CacheT, int]] = OrderedDict()

    @property
    def nbytes(self) -> int:
        return sum(size for _, size in self._entries.values())

    def longest(self, ids: Sequence[int], adapter: str = "") -> tuple[CacheT | None, int]:
        """The entry that shares the longest start with these ids, and that length."""
        shared, prompt = max(((_shared_length(ids, each), each) for each in self._prompts(adapter)), default=(0, ()))
        if shared < MIN_TOKENS:
            return None, 0
        self._entries.move_to_end((adapter, prompt))
        return self._entries[adapter, prompt][0], shared

    def add(self, ids: Sequence[int], cache: CacheT, nbytes: int, adapter: str = "") -> None:
        if len(ids) < MIN_TOKENS or nbytes > self._max_bytes:
            return
        prompt = tuple(ids)
        for earlier_turn in (other for other in self._prompts(adapter) if prompt[: len(other)] == other):
            del self._entries[adapter, earlier_turn]
        self._entries[adapter, prompt] = cache, nbytes
        while self.nbytes > self._max_bytes or len(self._entries) > MAX_ENTRIES:
            self._entries.popitem(last=False)

    def _prompts(self, adapter: str) -> list[tuple[int, ...]]:
        return [prompt for owner, prompt in self._entries if owner == adapter]


def _shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
