"""What one gateway process holds."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from aiohttp import web

from tiltyard import tracing
from tiltyard.errors import TransientError
from tiltyard.gateway.cache import Cache
from tiltyard.gateway.errors import JudgeAway, Refusal
from tiltyard.gateway.guard import Guard
from tiltyard.gateway.judge import GatewayJudge
from tiltyard.gateway.metrics import FleetMetrics, Metrics
from tiltyard.gateway.writer import Writer
from tiltyard.judges.family_friendly.assessment import Assessment
from tiltyard.records.database import Database
from tiltyard.records.gateway.keys import Key
from tiltyard.router.demand import Demand
from tiltyard.router.upstream import Upstream
from tiltyard.settings import Settings

log = logging.getLogger(__name__)

DATABASE_SECONDS = 3


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.database = Database(settings.records_url, DATABASE_SECONDS)
        self.cache = Cache(self.database, settings)
        self.writer = Writer(self.database, self.metrics)
        self.upstream = Upstream(settings.request_timeout_seconds)
        self.demand = Demand(self.database, settings.request_timeout_seconds, counts_load=True)
        self.judge = GatewayJudge(settings)
        self.feedback_threads = ThreadPoolExecutor(4, "feedback")
        self.in_flight = 0
        self.metrics.in_flight.set_function(lambda: self.in_flight)
        self.metrics.table_age.set_function(lambda: monotonic() - self.cache.read_at)
        self.metrics.registry.register(FleetMetrics(self.cache))
        self._is_judge_away = False

    def guard(self, user_turn: str) -> Guard:
        """Its safe text follows the settings' file, as the judge's policy does."""
        return Guard(self.assess, self.judge.settings.read().gateway_safe_text, user_turn)

    async def assess(self, texts: Sequence[str], contexts: Sequence[str] = ()) -> list[Assessment]:
        """The cause of an outage goes to the log, once. It may name an address, which is not for apps."""
        try:
            with tracing.span("guard", {"tiltyard.guard.texts": len(texts)}, is_call=True):
                with self.metrics.judge_seconds.time():
                    verdicts = await self.judge.assess(texts, contexts)
                tracing.note({"tiltyard.guard.flagged": sum(not each.family_friendly for each in verdicts)})
        except TransientError as error:
            if not self._is_judge_away:
                log.warning("guarded keys and moderations get 503: %s", error)
            self._is_judge_away = True
            raise JudgeAway from None
        self._is_judge_away = False
        return verdicts


GATEWAY = web.AppKey("gateway", Gateway)
KEY = web.RequestKey("key", Key)
REFUSAL = web.RequestKey("refusal", Refusal)  # also of a stream, whose status is 200 by then
ARRIVED_AT = web.RequestKey("arrived_at", float)  # a monotonic time
