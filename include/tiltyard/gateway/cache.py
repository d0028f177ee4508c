"""The routes and keys, read once a second. While the database is away, the last that were read stay in use."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from tiltyard.gateway.arena_field import ArenaField
from tiltyard.gateway.routing import Pairing, RoutingTable
from tiltyard.records.database import Database
from tiltyard.records.gateway import keys
from tiltyard.records.gateway.keys import Key

log = logging.getLogger(__name__)

REFRESH_SECONDS = 1.0
_LEAST_PAUSE_SECONDS = 0.05  # so that a flood of wrong keys is no flood of queries
_MISS_SECONDS = 3.0


@dataclass(frozen=True)
class Snapshot:
    installation: str
    table: RoutingTable
    pairing: Pairing
    keys: dict[str, Key]  # by the hash of the secret


class Cache:
    def __init__(self, database: Database, arena: ArenaField) -> None:
        self.snapshot: Snapshot | None = None
        self.read_at = time.monotonic()
        self._database, self._arena, self._is_failing = database, arena, False
        self._missed, self._next_read = asyncio.Event(), asyncio.Event()

    async def refresh(self) -> None:
        """For a key or a model that is not known, as it may have been made a moment ago."""
        if not self._is_failing:
            self._missed.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._next_read.wait(), _MISS_SECONDS)

    async def follow(self) -> None:
        thread = ThreadPoolExecutor(1, "cache")
        while True:
            # Whoever misses from now on needs a read that began after they did.
            this_read, self._next_read = self._next_read, asyncio.Event()
            self._missed.clear()
            try:
                self.snapshot = await asyncio.wrap_future(thread.submit(self._read))
                if self._is_failing:
                    log.info("the routes and keys are read again")
                self.read_at, self._is_failing = time.monotonic(), False
            except Exception as error:
                if not self._is_failing:
                    log.warning("cannot read the routes and keys: %s", error)
                self._is_failing = True
            this_read.set()
            await asyncio.sleep(_LEAST_PAUSE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._missed.wait(), REFRESH_SECONDS)

    def _read(self) -> Snapshot:
        installation = self.snapshot.installation if self.snapshot else self._database.installation_id()
        with self._database.read() as db:
            table = RoutingTable.load(db)
            pairing = Pairing.load(db, self._arena.within(db, table))
            return Snapshot(installation, table, pairing, keys.valid_by_hash(db))
