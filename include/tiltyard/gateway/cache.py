"""The routes and keys, read once a second. While the database is away, the last that were read stay in use."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from tiltyard.gateway.errors import records_away
from tiltyard.records import submissions, tables
from tiltyard.records.database import Database
from tiltyard.records.gateway import keys
from tiltyard.records.gateway.keys import Key
from tiltyard.router.table import Pairing, RoutingTable
from tiltyard.settings import CurrentSettings, Settings
from tiltyard.submission.aliases import DEFAULT_ALIAS
from tiltyard.submission.record import Record
from tiltyard.submission.scores.results import JUDGED, JudgedKind, Share
from tiltyard.submission.status import LIVE

log = logging.getLogger(__name__)

REFRESH_SECONDS = 1.0
_LEAST_PAUSE_SECONDS = 0.05  # so that a flood of wrong keys is no flood of queries
_MISS_SECONDS = 3.0
_FIELD_KEPT_SECONDS = 60
_LIVE_SCORES = (
    sa.select(tables.scores.c.submission_id, *(tables.scores.c.result[f"{kind}_score"].as_float() for kind in JUDGED))
    .join_from(tables.scores, tables.submissions)
    .where(tables.scores.c.kind.in_(JUDGED), tables.submissions.c.status.in_(LIVE))
)
_LIVE_DEPLOYMENTS = sa.select(
    *tables.deployments.c["deployment_id", "endpoint", "serving", "wanted_replicas", "replicas", "ready_replicas"]
).where(
    tables.deployments.c.deployment_id.in_(
        sa.select(tables.submissions.c.deployment_id).where(tables.submissions.c.status.in_(LIVE))
    )
)


@dataclass(frozen=True)
class Snapshot:
    installation: str
    table: RoutingTable
    pairing: Pairing
    keys: dict[str, Key]  # by the hash of the secret
    deployments: Sequence[sa.Row[Any]]  # those with a live model, for the metrics


class ArenaField:
    """The models that `model: arena` may show to an app's users.

    They have a family-friendly score that is not below the floor, and neither score is clearly below production's.
    Only a model that an earlier release scored can lack the one under provocation, and it stays.
    """

    def __init__(self, floor: float | None) -> None:
        self._floor = floor or 0
        self._inputs: object = None
        self._admitted: set[str] = set()

    def within(self, db: sa.Connection, table: RoutingTable) -> RoutingTable:
        """Whole records are too slow to read every second, so they are read when a score has changed."""
        production = alias.submission_id if (alias := table.aliases.get(DEFAULT_ALIAS)) else None
        inputs = set(db.execute(_LIVE_SCORES)), production, time.monotonic() // _FIELD_KEPT_SECONDS
        if inputs != self._inputs:
            self._admitted, self._inputs = self._read(db, production), inputs
        return replace(table, routes={name: route for name, route in table.routes.items() if name in self._admitted})

    def _read(self, db: sa.Connection, production: str | None) -> set[str]:
        records = [record.impartial for record in submissions.find(db, LIVE)]
        shares = {kind: _shares(records, kind) for kind in JUDGED}
        admitted = {name for name, share in shares["family_friendly"].items() if share.high >= self._floor}
        for by_name in shares.values():
            if bar := by_name.get(production or ""):
                admitted -= {name for name, share in by_name.items() if share.is_clearly_below(bar)}
        return admitted


def _shares(records: list[Record], kind: JudgedKind) -> dict[str, Share]:
    return {each.submission_id: score.share for each in records if (score := each.judged(kind)) and score.share}


class Cache:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.snapshot: Snapshot | None = None
        self.read_at = time.monotonic()
        self._database, self._arena, self._is_failing = database, ArenaField(settings.family_friendly_floor), False
        self._settings = CurrentSettings(settings)  # a provider that tasks know must not be new to the gateway
        self._missed, self._next_read = asyncio.Event(), asyncio.Event()

    async def current(self, is_enough: Callable[[Snapshot], bool]) -> Snapshot:
        """It is read again for a key or a model that it lacks, as that may have been made a moment ago."""
        if not (self._is_failing or (self.snapshot and is_enough(self.snapshot))):
            self._missed.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._next_read.wait(), _MISS_SECONDS)
        if self.snapshot is None:
            raise records_away()
        return self.snapshot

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
            table = RoutingTable.load(db, self._settings.read().providers)
            pairing = Pairing.load(db, self._arena.within(db, table))
            return Snapshot(installation, table, pairing, keys.valid_by_hash(db), db.execute(_LIVE_DEPLOYMENTS).all())
