"""Who gets the engine next. Variants take turns, so that one's flood cannot starve another."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field


@dataclass(eq=False)
class _Waiter:
    slots: int
    granted: asyncio.Event = field(default_factory=asyncio.Event)


class FairQueue:
    def __init__(self, slots: int, places: int, slot_tokens: float = math.inf) -> None:
        """`places` are for requests that wait. One that caches more than `slot_tokens` takes more slots."""
        self.capacity = slots + places
        self.present: Counter[str] = Counter()  # requests of each variant, running or not
        self.kept_apart: Collection[str] = ()  # variants of which only one runs at a time
        self.on_change: Callable[[Collection[str]], object] = len  # is told whose requests run
        self._slots, self._slot_tokens = slots, slot_tokens
        self._running: Counter[str] = Counter()
        self._lines: dict[str, deque[_Waiter]] = {}  # the variant that was served longest ago first

    def has_room(self, variant: str) -> bool:
        """A full server still takes a request of a variant that has less than an equal share of it."""
        share = max(1, self.capacity // len({variant, *self.present}))
        return self.present.total() < self.capacity or self.present[variant] < share

    @contextmanager
    def counting(self, variant: str) -> Iterator[None]:
        self.present[variant] += 1
        try:
            yield
        finally:
            self.present -= Counter([variant])

    @asynccontextmanager
    async def slot(self, variant: str, tokens: int = 0) -> AsyncIterator[None]:
        waiter = _Waiter(min(self._slots, max(1, math.ceil(tokens / self._slot_tokens))))
        self._lines.setdefault(variant, deque()).append(waiter)
        try:
            self._grant()
            await waiter.granted.wait()
            yield
        finally:
            if waiter.granted.is_set():
                self._running -= Counter({variant: waiter.slots})
            else:
                self._lines[variant].remove(waiter)
                if not self._lines[variant]:
                    del self._lines[variant]
            self._grant()

    def _grant(self) -> None:
        while ready := list(filter(self._may_run, self._lines)):
            variant = min(ready, key=self._running.__getitem__)
            # One variant may fill the engine with long requests. Another then gets in beside them.
            is_shut_out = len(self._running) == 1 and variant not in self._running
            if self._running.total() + self._lines[variant][0].slots > self._slots and not is_shut_out:
                break
            line = self._lines.pop(variant)
            waiter = line.popleft()
            if line:
                self._lines[variant] = line
            self._running[variant] += waiter.slots
            waiter.granted.set()
        self.on_change(self._running.keys())

    def _may_run(self, variant: str) -> bool:
        if variant not in self.kept_apart:
            return True
        first = next(name for name in self._lines if name in self.kept_apart)
        return variant == first and all(name == variant or name not in self.kept_apart for name in self._running)
