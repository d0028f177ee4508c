"""Gets a reply: from an alias's models in turn, from a blend's members, or from both sides of a blind battle."""

import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from tiltyard import tracing
from tiltyard.concurrency import gather
from tiltyard.errors import Overloaded, RequestFailed, Unanswerable, Unavailable
from tiltyard.records.metering import Work
from tiltyard.router.answer import Answer, Document
from tiltyard.router.demand import Demand, Waking
from tiltyard.router.model_span import model_span
from tiltyard.router.route import Route
from tiltyard.router.table import Pairing, RoutingTable
from tiltyard.router.upstream import Upstream
from tiltyard.submission.aliases import Side
from tiltyard.submission.guard import GuardOutcome, StoppedReply

_PAIRS_TRIED = 4


@dataclass
class Attempt:
    """One model's turn to answer. One that has neither an error nor a whole answer was given up on."""

    submission_id: str
    side: Side | None = None
    answer: Answer = field(default_factory=Answer)
    seconds: float = 0
    is_whole: bool = False
    error: RequestFailed | None = None
    guard: GuardOutcome | None = None
    stopped: list[StoppedReply] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        """Refusing a request or waking is no failure. Nor is being full, but a canary must cost its users nothing."""
        if isinstance(self.error, Overloaded):
            return self.side == "canary"
        return self.error is not None and not isinstance(self.error, Unanswerable | Waking)


Ask = Callable[[Document, Answer], Awaitable[None]]  # one model, which fills in the answer
Screen = Callable[[Attempt, Ask, Document], Awaitable[None]]


class Router:
    """For one chat or battle. Each raises RequestFailed if it gets no whole answer."""

    def __init__(self, table: RoutingTable, upstream: Upstream, demand: Demand, screen: Screen | None = None) -> None:
        """A `screen` asks each model in the router's place, and decides what its attempt's answer gets."""
        self._table, self._upstream, self._demand, self._screen = table, upstream, demand, screen
        self._wake_deadline = time.monotonic() + demand.wait_seconds
        self.attempts: list[Attempt] = []  # in the order they began, for the caller to count
        self.spent: list[Work] = []  # for the caller to store

    async def chat(
        self,
        model: str,
        body: Document,
        user: str | None = None,
        listener: Callable[[Answer, Document], Awaitable[None]] | None = None,
    ) -> Answer:
        """`model` is an id or an alias. The listener hears each chunk; after the first, no other model is tried."""
        choices = self._table.choices(model, user)
        while True:
            attempt = Attempt(*choices.pop(0))
            attempt.answer.listener = listener and partial(listener, attempt.answer)
            has_fallback = any(self._table.is_running(later.submission_id) for later in choices)
            try:
                return await self._ask(attempt, body, waits=not has_fallback)
            except Waking:
                if not has_fallback:
                    raise
            except RequestFailed:
                if attempt.answer.choices or not (choices and attempt.has_failed):
                    raise

    async def battle(
        self, pairing: Pairing, body: Document, listener: Callable[[list[Attempt]], None] | None = None
    ) -> list[Attempt]:
        """The left and the right. The listener hears once both have begun; until then a pair that fails is replaced."""

        def have_begun() -> bool:
            return all(side.answer.choices for side in sides)

        async def hear(chunk: Document) -> None:
            if listener and have_begun():
                listener(sides)

        tries_left = _PAIRS_TRIED
        while True:
            sides = [Attempt(name, answer=Answer(hear if listener else None)) for name in self._draw(pairing)]
            try:
                await gather(*(self._ask(side, body | {"n": 1}) for side in sides))
                return sides
            except RequestFailed:
                tries_left -= 1
                if have_begun() or not (tries_left and any(side.has_failed for side in sides)):
                    raise

    def _draw(self, pairing: Pairing) -> tuple[str, str]:
        """Two that run, if there are two. An idle model that is drawn wakes for later battles."""
        failed = {attempt.submission_id for attempt in self.attempts if attempt.has_failed}
        pair = (pairing := pairing.among(set(pairing.live) - failed)).draw()
        if all(map(self._table.is_running, pair)):
            return pair
        for route in (route for name in pair for route in self._table.members(name) if route.needs_waking):
            self._demand.wake(str(route.deployment_id))
        running = set(filter(self._table.is_running, pairing.live))
        return pairing.among(running).draw() if len(running) > 1 else pair

    async def _ask(self, attempt: Attempt, body: Document, *, waits: bool = True) -> Answer:
        """`waits` is whether a model that is idle is waited for. It is woken either way."""
        self.attempts.append(attempt)
        started, ask = time.perf_counter(), partial(self._ask_servers, attempt.submission_id, waits)
        with tracing.span("attempt", {"tiltyard.submission": attempt.submission_id, "tiltyard.side": attempt.side}):
            try:
                await (self._screen(attempt, ask, body) if self._screen else ask(body, attempt.answer))
            except RequestFailed as error:
                attempt.error = error
                raise
            finally:
                attempt.seconds = time.perf_counter() - started
                tracing.note({"tiltyard.guard.outcome": attempt.guard})
        attempt.is_whole = True
        return attempt.answer

    async def _ask_servers(self, submission_id: str, waits: bool, body: Document, answer: Answer) -> None:
        async def ask(route: Route, own: Answer) -> None:
            try:
                await self._ask_one(route, waits, body, own)
            finally:
                if own.fields:
                    usage = own.fields.get("usage")
                    self.spent.append(Work(submission_id, route.submission_id, bool(route.hosted), usage))

        # A text completion has no reward to pick by.
        if len(servers := self._table.servers(submission_id)) == 1 or "messages" not in body:
            await ask(random.choice(servers), answer)
        else:
            answers = [Answer() for _ in servers]
            await gather(*map(ask, servers, answers))
            await answer.add(_best_of(answers, body.get("n", 1)))

    async def _ask_one(self, route: Route, waits: bool, body: Document, answer: Answer) -> None:
        """A server is asked whatever its observed state, which is stale while Airflow is away."""
        is_reported = route.deployment_id and (route.may_sleep or self._demand.counts_load)
        with self._demand.using(str(route.deployment_id)) if is_reported else nullcontext():
            while True:
                try:
                    return await self._send(route, body, answer)
                except Unavailable as error:
                    if answer.choices or isinstance(error, Overloaded) or not route.may_sleep:
                        raise
                    if not waits:
                        raise Waking("it is waking") if route.needs_waking else error from None
                # Also for one that was running a moment ago, as it may just have gone to sleep.
                with tracing.span("wake", {"tiltyard.deployment": route.deployment_id}):
                    route = await self._demand.await_running(route, self._wake_deadline)

    async def _send(self, route: Route, body: Document, answer: Answer) -> None:
        if not (route.endpoint or route.hosted):
            raise Unavailable(route.why_away or "its server is not running")
        with model_span(route, body, answer):
            await self._upstream.ask(route, body, answer)


def _best_of(answers: list[Answer], count: int) -> Document:
    """The choices with the highest reward. The others join the servers' own runners-up."""
    choices = [(answer, choice) for answer in answers for choice in answer.choices.values()]
    choices.sort(key=lambda each: _best_first(each[1]))
    others = [choice for _, choice in choices[count:]]
    others += [choice for answer in answers for choice in answer.fields.get("runners_up", ())]
    return joined(choices[:count], answers) | {"runners_up": sorted(others, key=_best_first)}


def _best_first(choice: Document) -> float:
    return math.inf if choice.get("reward") is None else -choice["reward"]


def joined(chosen: Sequence[tuple[Answer, Document]], asked: Sequence[Answer]) -> Document:
    """One completion, of choices from several answers. Its usage is that of all that were asked."""
    return chosen[0][0].fields | {
        "choices": [choice | {"index": index} for index, (_, choice) in enumerate(chosen)],
        "usage": total_usage(asked),
        "dropped_turns": max(answer.fields.get("dropped_turns", 0) for answer, _ in chosen),
        "dropped_options": sorted({name for answer, _ in chosen for name in answer.fields.get("dropped_options", ())}),
    }


def total_usage(answers: Sequence[Answer]) -> dict[str, int]:
    counted = [answer.fields["usage"] for answer in answers if "usage" in answer.fields]
    return {
        kind: sum(each[kind] for each in counted) for kind in ("prompt_tokens", "completion_tokens", "total_tokens")
    }
