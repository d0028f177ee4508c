"""The hub's rate limit, which says when it resets."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import parse_ratelimit_headers

from tiltyard.errors import TransientError

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 900  # three of the hub's windows


class RateLimited(TransientError):
    def __init__(self, repo: str, seconds: int) -> None:
        super().__init__(f"The hub answered 429 for {repo}. Try again in {seconds} s.")
        self.seconds = seconds


def raise_if_rate_limited(error: BaseException | None, repo: str) -> None:
    if not isinstance(error, HfHubHTTPError) or error.response.status_code != 429:
        return
    # Every answer carries the header, so it is the reason for this one only when nothing remains.
    if (limit := parse_ratelimit_headers(error.response.headers)) and limit.remaining == 0:
        raise RateLimited(repo, limit.reset_in_seconds) from error
    if (seconds := error.response.headers.get("retry-after", "")).isdecimal():
        raise RateLimited(repo, int(seconds)) from error


def waiting_out_rate_limits(work: Callable[[], T]) -> T:
    """For a task. Someone who waits at a prompt is told when to try again instead."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return work()
        except RateLimited as error:
            if time.monotonic() + error.seconds > deadline:
                raise
            log.info("Waiting %d s for the hub's rate limit to reset", error.seconds)
            time.sleep(error.seconds + 1)
