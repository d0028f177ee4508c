"""Requests in flight. A level knows only this interface, so it can also run in simulated time."""

import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class RequestOutcome:
    number: int
    seconds: float
    error: Exception | None = None


class Clients(Protocol):
    def send(self, number: int) -> None:
        """Start a request, without waiting for it."""

    def wait(self) -> RequestOutcome:
        """The next request to end."""


class ThreadedClients:
    def __init__(self, request: Callable[[], object]) -> None:
        self._request = request
        self._outcomes: queue.SimpleQueue[RequestOutcome] = queue.SimpleQueue()

    def send(self, number: int) -> None:
        # A daemon, so that a task that is stopped does not wait for a server that hangs.
        threading.Thread(target=self._run, args=(number,), name="load", daemon=True).start()

    def wait(self) -> RequestOutcome:
        return self._outcomes.get()

    def _run(self, number: int) -> None:
        sent, failure = time.perf_counter(), None
        try:
            self._request()
        except Exception as error:
            failure = error
        self._outcomes.put(RequestOutcome(number, time.perf_counter() - sent, failure))
