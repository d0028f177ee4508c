"""Brings the stored fit up to date when someone looks at the console and there are new votes."""

import logging
import os
import subprocess
import sys
import threading
import time

from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import rating
from tiltyard.settings import load_settings

log = logging.getLogger(__name__)

_WAIT_SECONDS = 2.0
_RESTS_A_FIT = 5


class Refitter:
    """A reader waits briefly for a small arena's fit. A large one's takes at most a sixth of the time."""

    def __init__(self, platform: Platform) -> None:
        self._platform, self._lock = platform, threading.Lock()
        self._fitting: threading.Thread | None = None
        self._wait_until = 0.0

    def catch_up(self) -> None:
        self._await_fit()  # one that is under way may have begun before the reader's vote
        with self._lock:
            if not (self._fitting and self._fitting.is_alive()) and not rating.is_current(self._platform):
                is_small = rating.is_small(self._platform)
                self._wait_until = time.monotonic() + _WAIT_SECONDS * is_small
                (thread := threading.Thread(target=self._fit_here if is_small else _fit_apart, daemon=True)).start()
                self._fitting = thread
        self._await_fit()

    def _await_fit(self) -> None:
        if fitting := self._fitting:
            fitting.join(max(0, self._wait_until - time.monotonic()))

    def _fit_here(self) -> None:
        try:
            rating.refresh(self._platform)
        except Exception as error:
            log.warning("The ratings were not refreshed: %s", error)


def _fit_apart() -> None:
    """In the API server's own process, a large fit would hold up every request and keep its memory."""
    started = time.monotonic()
    if status := subprocess.run([sys.executable, "-m", __name__], stdin=subprocess.DEVNULL, check=False).returncode:
        log.warning("The ratings were not refreshed: their process ended with status %d", status)
    time.sleep(_RESTS_A_FIT * (time.monotonic() - started))


if __name__ == "__main__":
    os.nice(10)
    rating.refresh(Platform(load_settings()))
