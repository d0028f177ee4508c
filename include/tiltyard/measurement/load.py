"""Closed-loop load: each client waits for its answer before it sends the next request."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

from tiltyard.errors import TransientError

RequestT = TypeVar("RequestT")
AnswerT = TypeVar("AnswerT")


@dataclass(frozen=True)
class Load(Generic[AnswerT]):
    answers: list[AnswerT]  # in the order of the requests
    seconds: list[float]  # one for each answer
    errors: list[str]  # one cause for each failed request


def run_load(
    send: Callable[[RequestT], AnswerT], requests: Iterable[RequestT], *, concurrency: int, max_errors: int
) -> Load[AnswerT]:
    """Send the requests. Once more than `max_errors` have failed, those not yet started are left out."""
    errors: list[str] = []

    def attempt(request: RequestT) -> tuple[AnswerT, float] | None:
        if len(errors) > max_errors:
            return None
        sent = time.perf_counter()
        try:
            return send(request), time.perf_counter() - sent
        except TransientError as error:
            errors.append(str(error))
            return None

    clients = ThreadPoolExecutor(concurrency, thread_name_prefix="load")
    try:
        answered = [outcome for outcome in clients.map(attempt, requests) if outcome]
    finally:
        # A task that is stopped must not go on sending, or wait for a server that hangs.
        clients.shutdown(wait=False, cancel_futures=True)
    return Load([answer for answer, _ in answered], [seconds for _, seconds in answered], errors)
