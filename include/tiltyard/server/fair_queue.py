"""Who gets the engine next, and who is refused.

Variants take turns, so that one's flood cannot starve another. Patient requests go after all the others.
"""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from tiltyard.errors import Overloaded
from tiltyard.server.pace import Line, Pace

_PLANNED_SHARE = 0.8  # of the wait that a request can afford. The rest is for the estimate's error


@dataclass(frozen=True)
class Terms:
    """What a client asks of the queue."""

    seconds: float = math.inf  # in which it wants its answer
    is_patient: bool = False


@dataclass(eq=False)
class _Waiter:
    slots: int
    granted: asyncio.Event = field(default_factory=asyncio.Event)


_terms: ContextVar[Terms | None] = ContextVar("terms", default=None)  # None in the server's own work


class FairQueue:
    def __init__(self, slots: int, places: int, slot_tokens: float = math.inf) -> None:
        """`places` are for requests that wait. One that caches more than `slot_tokens` takes more slots."""
        self.pace = Pace(slots)
        self.kept_apart: Collection[str] = ()  # variants of which only one runs at a time
        self.on_change: Callable[[Collection[str]], object] = len  # is told whose requests run
        self._slots, self._capacity, self._slot_tokens = slots, slots + places, slot_tokens
        self._present: Counter[Line] = Counter()  # requests, running or not
        self._running: Counter[Line] = Counter()  # slots
        self._waiting: dict[Line, deque[_Waiter]] = {}  # the line that was served longest ago first

    def present(self, variant: str) -> int:
        """This and `waiting` read a copy, as the metrics' thread asks too."""
        return sum(count for line, count in dict(self._present).items() if line.variant == variant)

    def waiting(self, variant: str) -> int:
        return sum(len(waiters) for line, waiters in dict(self._waiting).items() if line.variant == variant)

    @contextmanager
    def admitted(self, variant: str, terms: Terms) -> Iterator[None]:
        """Holds a request's place, or raises Overloaded. Slots that are asked for inside it have its terms."""
        self._require_room(line := Line(variant, terms.is_patient), terms)
        self._present[line] += 1
        token = _terms.set(terms)
        try:
            yield
        finally:
            _terms.reset(token)
            self._present -= Counter([line])

    @asynccontextmanager
    async def slot(self, variant: str, tokens: int = 0) -> AsyncIterator[None]:
        terms = _terms.get() or Terms()
        line = Line(variant, terms.is_patient)
        waiter = _Waiter(min(self._slots, max(1, math.ceil(tokens / self._slot_tokens))))
        self._waiting.setdefault(line, deque()).append(waiter)
        try:
            self._grant()
            await self._await_turn(waiter, line, terms)
            started = time.monotonic()
            yield
            if _terms.get():
                self.pace.note(line, time.monotonic() - started, waiter.slots)
        finally:
            if waiter.granted.is_set():
                self._running -= Counter({line: waiter.slots})
            else:
                self._waiting[line].remove(waiter)
                if not self._waiting[line]:
                    del self._waiting[line]
            self._grant()

    def _require_room(self, line: Line, terms: Terms) -> None:
        """A full server still takes a request of a line that has less than an equal share of it."""
        rivals = Counter({each: count for each, count in self._present.items() if each.is_patient <= line.is_patient})
        if rivals.total() < self._slots:
            return
        share = max(1, self._capacity // len({line, *rivals}))
        if rivals.total() >= self._capacity and rivals[line] >= share:
            raise self._refusal(line, f"the server is full, with {rivals.total()} requests")
        wait = self.pace.expected_wait(line, rivals)
        if (excess := wait - _PLANNED_SHARE * self._affordable_wait(line, terms)) > 0:
            raise self._refusal(
                line, f"the wait would be {wait:.1f} s, and the request has {terms.seconds:g} s", excess
            )

    async def _await_turn(self, waiter: _Waiter, line: Line, terms: Terms) -> None:
        """The estimate can be wrong, so a request whose time has gone is refused before it costs any work."""
        seconds = self._affordable_wait(line, terms)
        try:
            async with asyncio.timeout(seconds if math.isfinite(seconds) else None):
                await waiter.granted.wait()
        except TimeoutError:
            raise self._refusal(line, f"no slot was free for {seconds:.1f} s") from None

    def _affordable_wait(self, line: Line, terms: Terms) -> float:
        """It leaves the time to run. A reply that is too long for that is never cut off, and may wait for half."""
        return max(terms.seconds - self.pace.seconds(line), terms.seconds / 2)

    def _refusal(self, line: Line, cause: str, excess: float = 0) -> Overloaded:
        return Overloaded(cause, retry_after=math.ceil(max(1, excess, self.pace.interval(line))))

    def _grant(self) -> None:
        while ready := list(filter(self._may_run, self._waiting)):
            line = min(ready, key=lambda each: (each.is_patient, self._running[each]))
            if self._running.total() + self._waiting[line][0].slots > self._slots and not self._is_shut_out(line):
                break
            waiters = self._waiting.pop(line)
            waiter = waiters.popleft()
            if waiters:
                self._waiting[line] = waiters
            self._running[line] += waiter.slots
            waiter.granted.set()
        self.on_change({line.variant for line in self._running})

    def _is_shut_out(self, line: Line) -> bool:
        """One line, or patient ones, may fill the engine with long requests. One more then gets in beside them."""
        is_behind_one = len(self._running) == 1 and line not in self._running
        is_behind_patient = all(each.is_patient for each in self._running)
        if line.is_patient:
            return is_behind_one and is_behind_patient
        return is_behind_one or (is_behind_patient and self._running.total() <= self._slots)

    def _may_run(self, line: Line) -> bool:
        if line.variant not in self.kept_apart:
            return True
        suspects = (each for each in self._waiting if each.variant in self.kept_apart)
        first = min(suspects, key=lambda each: each.is_patient)
        rivals = (each for each in self._running if each.variant != line.variant)
        return line == first and not any(each.variant in self.kept_apart for each in rivals)
