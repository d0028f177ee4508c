"""What one gateway process holds."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from aiohttp import web

from tiltyard.gateway.arena_field import ArenaField
from tiltyard.gateway.cache import Cache, Snapshot
from tiltyard.gateway.errors import records_away
from tiltyard.gateway.metrics import Metrics
from tiltyard.gateway.rate_limit import RateLimits
from tiltyard.gateway.upstream import Upstream
from tiltyard.gateway.writer import Writer
from tiltyard.records.database import Database
from tiltyard.records.gateway.keys import Key
from tiltyard.settings import Settings

DATABASE_SECONDS = 3


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.metrics, self.limits = settings, Metrics(), RateLimits()
        self.database = Database(settings.records_url, DATABASE_SECONDS)
        self.cache = Cache(self.database, ArenaField(settings.family_friendly_floor))
        self.writer = Writer(self.database, self.metrics)
        self.upstream = Upstream(settings.request_timeout_seconds)
        self.feedback_threads = ThreadPoolExecutor(4, "feedback")
        self.in_flight = 0
        self.metrics.in_flight.set_function(lambda: self.in_flight)
        self.metrics.table_age.set_function(lambda: monotonic() - self.cache.read_at)

    async def snapshot(self, is_enough: Callable[[Snapshot], object] = bool) -> Snapshot:
        """The cached one, or a fresh one if that lacks what the request names."""
        if not (self.cache.snapshot and is_enough(self.cache.snapshot)):
            await self.cache.refresh()
        if self.cache.snapshot is None:
            raise records_away()
        return self.cache.snapshot


GATEWAY = web.AppKey("gateway", Gateway)
KEY = web.RequestKey("key", Key)
