"""Asking the same thing again: until a platform says yes, or after a passing fault."""

import time
from collections.abc import Callable
from typing import TypeVar

from tiltyard.errors import TransientError

POLL_SECONDS = 1.0
OUTAGE_SECONDS = 90.0
RETRY_PAUSES_SECONDS = (0.2, 1.0)

ResultT = TypeVar("ResultT")


def poll(is_done: Callable[[], bool]) -> None:
    """A component that restarts is given time to come back."""
    answered = time.monotonic()
    while True:
        try:
            if is_done():
                return
            answered = time.monotonic()
        except TransientError:
            if time.monotonic() - answered > OUTAGE_SECONDS:
                raise
        time.sleep(POLL_SECONDS)


def with_retries(work: Callable[[], ResultT]) -> ResultT:
    for seconds in RETRY_PAUSES_SECONDS:
        try:
            return work()
        except TransientError:
            time.sleep(seconds)
    return work()


def has_ended(run_state: str) -> bool:
    return run_state in ("success", "failed")
