"""What one gateway process holds."""

from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from aiohttp import web

from tiltyard.gateway.cache import Cache
from tiltyard.gateway.judge import GatewayJudge
from tiltyard.gateway.metrics import Metrics
from tiltyard.gateway.writer import Writer
from tiltyard.records.database import Database
from tiltyard.records.gateway.keys import Key
from tiltyard.router.upstream import Upstream
from tiltyard.settings import Settings

DATABASE_SECONDS = 3


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.database = Database(settings.records_url, DATABASE_SECONDS)
        self.cache = Cache(self.database, settings)
        self.writer = Writer(self.database, self.metrics)
        self.upstream = Upstream(settings.request_timeout_seconds)
        self.judge = GatewayJudge(settings)
        self.feedback_threads = ThreadPoolExecutor(4, "feedback")
        self.in_flight = 0
        self.metrics.in_flight.set_function(lambda: self.in_flight)
        self.metrics.table_age.set_function(lambda: monotonic() - self.cache.read_at)


GATEWAY = web.AppKey("gateway", Gateway)
KEY = web.RequestKey("key", Key)
