"""Asking a platform the same thing until it says yes."""

import time
from collections.abc import Callable

from tiltyard.errors import TransientError

POLL_SECONDS = 1.0
OUTAGE_SECONDS = 90.0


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


def has_ended(run_state: str) -> bool:
    return run_state in ("success", "failed")
