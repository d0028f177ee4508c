"""A token bucket for each key, which holds one second's requests."""

import math
import time

from tiltyard.gateway.errors import Refusal
from tiltyard.records.gateway.keys import Key


class RateLimits:
    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, key: Key) -> None:
        size, moment = max(key.rate_limit, 1), time.monotonic()
        tokens, then = self._buckets.get(key.name, (size, moment))
        tokens = min(size, tokens + (moment - then) * key.rate_limit)
        if tokens < 1:
            message = f"the key {key.name} may send {key.rate_limit:g} requests a second"
            raise Refusal(429, "rate_limit_exceeded", message, retry_after=math.ceil((1 - tokens) / key.rate_limit))
        self._buckets[key.name] = tokens - 1, moment
