"""Stores completions and the keys' refusals in batches, and keeps them in memory while the database is away.

With each batch, and every few seconds without one, it reports how far it has got. From those reports any replica can
tell a completion that is lost from one that is still to come.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import islice
from time import monotonic

import sqlalchemy as sa

from tiltyard.gateway.metrics import Metrics
from tiltyard.records.database import Database
from tiltyard.records.gateway import completions, keys, replicas
from tiltyard.records.gateway.completions import THIS_REPLICA, Completion, Origin
from tiltyard.submission.runs import now

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.2
MAX_WAITING = 300_000
MAX_TEXT_BYTES = 128 * 2**20
REPORT_SECONDS = 2
SILENT_SECONDS = 30  # after which a replica counts as dead
_BATCH = 500


class Writer:
    def __init__(self, database: Database, metrics: Metrics) -> None:
        self._database, self._metrics = database, metrics
        self._waiting: deque[tuple[Completion, int]] = deque()
        self._text_bytes, self._is_failing = 0, False
        self._open: dict[object, datetime] = {}  # when each open request began, oldest first
        self._stored_until = now()
        self._reported_at = self._reporting_since = monotonic()
        self._uses: dict[str, keys.Use] = {}  # by key, since the last tally
        self._tally: dict[str, keys.Use] = {}  # it is sent unchanged, under one number, until it is stored
        self._tally_number, self._is_draining = 0, False
        metrics.unwritten.set_function(lambda: len(self._waiting))

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Around a request, which may end by adding a completion."""
        self._open[request := object()] = now()
        try:
            yield
        finally:
            del self._open[request]

    def add(self, completion: Completion, text_bytes: int) -> None:
        """In a long outage the texts are given up first, and the counts last."""
        if len(self._waiting) >= MAX_WAITING:
            self._metrics.lost.inc()
            return
        if self._text_bytes + text_bytes > MAX_TEXT_BYTES:
            completion.blank()
            text_bytes = 0
        self._waiting.append((completion, text_bytes))
        self._text_bytes += text_bytes

    def note_request(self, key_name: str, refusal_code: str | None) -> None:
        """These go with the next batch or report, so a flood of refusals is no flood of writes."""
        use = self._uses.get(key_name) or self._uses.setdefault(key_name, keys.Use(now()))
        use.used_at = now()
        if refusal_code:
            use.refusals[refusal_code] += 1

    async def follow(self) -> None:
        thread = ThreadPoolExecutor(1, "writer")
        while True:
            if len(self._waiting) < _BATCH or self._is_failing:
                await asyncio.sleep(PAUSE_SECONDS)
            batch = [completion for completion, _ in islice(self._waiting, _BATCH)]
            if not (batch or self._is_draining) and monotonic() < self._reported_at + REPORT_SECONDS:
                continue
            if not self._tally:
                self._tally, self._uses, self._tally_number = self._uses, {}, self._tally_number + 1
            is_all = len(batch) == len(self._waiting)
            stored_until = next(iter(self._open.values()), now()) if is_all else self._stored_until
            try:
                await asyncio.wrap_future(thread.submit(self._store, batch, stored_until))
                self._tally = {}
            except (sa.exc.IntegrityError, sa.exc.DataError) as error:  # it would refuse them for ever
                log.error("the database refused %d completions: %s", len(batch), type(error.orig).__name__)
                self._metrics.lost.inc(len(batch))
            except Exception as error:
                if not self._is_failing:
                    log.warning("completions wait in memory, as they cannot be stored: %s", error)
                self._is_failing = True
                continue
            if self._has_lost_touch():
                self._reporting_since = monotonic()
            self._is_failing, self._stored_until, self._reported_at = False, stored_until, monotonic()
            self._text_bytes -= sum(self._waiting.popleft()[1] for _ in batch)

    def may_still_come(self, db: sa.Connection, origin: Origin) -> bool:
        """Whether the replica that made a completion, which is not stored, may yet store it."""
        if stored_until := replicas.stored_until(db, origin.replica_id, seen_within=SILENT_SECONDS):
            return stored_until < origin.made_at + timedelta(seconds=1)
        # A silent replica is dead only if the database took reports all that time. A new one may have sent none yet.
        could_report = not self._has_lost_touch() and monotonic() > self._reporting_since + SILENT_SECONDS
        return not could_report or abs(now() - origin.made_at) < timedelta(seconds=SILENT_SECONDS)

    def _has_lost_touch(self) -> bool:
        return self._is_failing or monotonic() > self._reported_at + 3 * REPORT_SECONDS

    async def drain(self, seconds: float) -> None:
        self._is_draining = True
        for _ in range(round(seconds / PAUSE_SECONDS)):
            # Counts alone are not worth a wait for a database that is away.
            if not self._waiting and (self._has_lost_touch() or not (self._uses or self._tally)):
                return
            await asyncio.sleep(PAUSE_SECONDS)
        log.error("%d completions were not stored", len(self._waiting))

    def _store(self, batch: list[Completion], stored_until: datetime) -> None:
        with self._database.append() as db:
            # All at once and in one order, or two replicas could wait for each other.
            keys.lock(db, list({*self._tally, *(each.key_name for each in batch)}))
            if batch:
                completions.add(db, batch)
            replicas.report(db, THIS_REPLICA, stored_until)
            if self._tally and replicas.advance_tally(db, THIS_REPLICA, self._tally_number):
                for name, use in self._tally.items():
                    keys.add_usage(db, name, use)
