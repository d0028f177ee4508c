"""The models that `model: arena` may show to an app's users."""

import time
from dataclasses import replace

import sqlalchemy as sa

from tiltyard.gateway.routing import RoutingTable
from tiltyard.records import submissions, tables
from tiltyard.submission.aliases import DEFAULT_ALIAS
from tiltyard.submission.status import LIVE

_KEPT_SECONDS = 60


class ArenaField:
    """Those with a family-friendly score that is not clearly below production's, or below the floor."""

    def __init__(self, floor: float | None) -> None:
        self._floor = floor or 0
        self._inputs: object = None
        self._admitted: set[str] = set()

    def within(self, db: sa.Connection, table: RoutingTable) -> RoutingTable:
        """Whole records are too slow to read every second, so they are read when a score has changed."""
        columns, alias = tables.submissions.c, table.aliases.get(DEFAULT_ALIAS)
        scores = sa.select(columns.submission_id, columns.family_friendly_score).where(columns.status.in_(LIVE))
        production = alias.submission_id if alias else None
        if (inputs := (set(db.execute(scores)), production, time.monotonic() // _KEPT_SECONDS)) != self._inputs:
            self._admitted, self._inputs = self._read(db, production), inputs
        return replace(table, routes={name: route for name, route in table.routes.items() if name in self._admitted})

    def _read(self, db: sa.Connection, production: str | None) -> set[str]:
        scores = {record.submission_id: record.impartial.friendliness for record in submissions.find(db, LIVE)}
        bar = scores.get(production or "")
        return {
            name
            for name, score in scores.items()
            if score and score.high >= self._floor and not (bar and score.is_clearly_below(bar))
        }
