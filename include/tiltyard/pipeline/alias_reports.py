"""Each alias with its history, how its sides do in the app, and what it costs."""

from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import Connection

from tiltyard.gateway.engagement import Engagement, engagement
from tiltyard.pipeline.overview.costs import costs
from tiltyard.pipeline.platform import Platform
from tiltyard.records import aliases, overview
from tiltyard.submission.aliases import Alias, Canary, HistoryLine
from tiltyard.submission.cost import Cost
from tiltyard.submission.deployment import Serving
from tiltyard.submission.runs import now


class AliasReport(BaseModel, frozen=True):
    alias: str
    submission_id: str
    previous: str | None
    canary: Canary | None
    since: datetime
    history: list[HistoryLine]
    # `main`, and where there is one `canary` and `previous`, which takes the fallbacks. A model has only one side.
    sides: dict[str, Engagement]
    serving: dict[str, Serving | None]  # by side
    cost: Cost  # whichever models it named in the period


class RemovedAlias(BaseModel, frozen=True):
    alias: str
    history: list[HistoryLine]  # it ends with the removal


def removed_aliases(db: Connection) -> list[RemovedAlias]:
    return [RemovedAlias(alias=name, history=aliases.history(db, name)) for name in aliases.removed(db)]


def alias_reports(platform: Platform) -> list[AliasReport]:
    with platform.db.read() as db:
        found, serving = aliases.find(db), overview.serving(db)
        by_name = costs(db, platform.settings, "alias", list(found), now())
        return [_report(db, alias, serving, by_name[name]) for name, alias in found.items()]


def _report(db: Connection, alias: Alias, serving: dict[str, Serving | None], cost: Cost) -> AliasReport:
    canary, history = alias.canary, aliases.history(db, alias.alias)
    since = canary.since if canary else alias.since
    sides = {"main": (alias.submission_id, since)}
    if canary:
        sides["canary"] = canary.submission_id, since
    if alias.previous and not (canary and canary.submission_id == alias.previous):
        # What it answered as a canary was no fallback.
        ends = (line.timestamp for line in history if line.ended_canary == alias.previous)
        sides["previous"] = alias.previous, max([since, *ends])
    return AliasReport(
        **dict(alias),
        previous=alias.previous,
        history=history,
        sides={side: engagement(db, name, start, alias=alias.alias) for side, (name, start) in sides.items()},
        serving={side: serving.get(name) for side, (name, _) in sides.items()},
        cost=cost,
    )
