"""Rates the models again when someone looks and there are new votes."""

import logging
import threading
import time

from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import rating

log = logging.getLogger(__name__)

_WAIT_SECONDS = 2.0
_QUICK_SECONDS = 0.5
_RESTS_A_FIT = 5


class FreshRatings:
    """A reader waits for a quick fit. A slow one runs in the background, and takes at most a sixth of the time."""

    def __init__(self, platform: Platform) -> None:
        self._platform, self._lock = platform, threading.Lock()
        self._fitting: threading.Thread | None = None
        self._took = self._next_at = self._wait_until = 0.0

    def catch_up(self) -> None:
        self._await_fit()  # one that is under way may have begun before the reader's vote
        with self._lock:
            if not (self._fitting and self._fitting.is_alive()) and time.monotonic() >= self._next_at:
                self._wait_until = time.monotonic() + (_WAIT_SECONDS if self._took < _QUICK_SECONDS else 0)
                (thread := threading.Thread(target=self._refresh, daemon=True)).start()
                self._fitting = thread
        self._await_fit()

    def _await_fit(self) -> None:
        if fitting := self._fitting:
            fitting.join(max(0, self._wait_until - time.monotonic()))

    def _refresh(self) -> None:
        started = time.thread_time()
        try:
            rating.refresh(self._platform)
        except Exception as error:
            log.warning("The ratings were not refreshed: %s", error)
        self._took = time.thread_time() - started
        self._next_at = time.monotonic() + (_RESTS_A_FIT * self._took if self._took >= _QUICK_SECONDS else 0)
