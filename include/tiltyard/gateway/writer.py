"""Stores completions in batches, and keeps them in memory while the database is away."""

import asyncio
import logging
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import sqlalchemy as sa

from tiltyard.gateway.metrics import Metrics
from tiltyard.records.database import Database
from tiltyard.records.gateway import completions
from tiltyard.records.gateway.completions import Completion

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.2
MAX_WAITING = 300_000
MAX_TEXT_BYTES = 128 * 2**20
_BATCH = 500


class Writer:
    def __init__(self, database: Database, metrics: Metrics) -> None:
        self._database, self._metrics = database, metrics
        self._waiting: deque[tuple[Completion, int]] = deque()
        self._text_bytes, self._is_failing = 0, False
        metrics.unwritten.set_function(lambda: len(self._waiting))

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

    async def follow(self) -> None:
        thread = ThreadPoolExecutor(1, "writer")
        while True:
            if len(self._waiting) < _BATCH or self._is_failing:
                await asyncio.sleep(PAUSE_SECONDS)
            if not (batch := [completion for completion, _ in islice(self._waiting, _BATCH)]):
                continue
            try:
                await asyncio.wrap_future(thread.submit(self._store, batch))
            except (sa.exc.IntegrityError, sa.exc.DataError) as error:  # it would refuse them for ever
                log.error("the database refused %d completions: %s", len(batch), type(error.orig).__name__)
                self._metrics.lost.inc(len(batch))
            except Exception as error:
                if not self._is_failing:
                    log.warning("completions wait in memory, as they cannot be stored: %s", error)
                self._is_failing = True
                continue
            self._is_failing = False
            self._text_bytes -= sum(self._waiting.popleft()[1] for _ in batch)

    async def drain(self, seconds: float) -> None:
        for _ in range(round(seconds / PAUSE_SECONDS)):
            if not self._waiting:
                return
            await asyncio.sleep(PAUSE_SECONDS)
        log.error("%d completions were not stored", len(self._waiting))

    def _store(self, batch: list[Completion]) -> None:
        with self._database.append() as db:
            completions.add(db, batch)
