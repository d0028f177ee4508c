"""Each alias with its history, and how its sides do in the app."""

from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import Connection

from tiltyard.gateway.engagement import Engagement, engagement
from tiltyard.pipeline.platform import Platform
from tiltyard.records import aliases
from tiltyard.submission.aliases import Alias, Canary, Move


class AliasReport(BaseModel, frozen=True):
    alias: str
    submission_id: str
    previous: str | None
    canary: Canary | None
    since: datetime
    history: list[Move]
    sides: dict[str, Engagement]  # `main`, and where there is one `canary` and `previous`, which takes the fallbacks


def alias_reports(platform: Platform) -> list[AliasReport]:
    with platform.db.read() as db:
        return [_report(db, alias) for alias in aliases.find(db).values()]


def _report(db: Connection, alias: Alias) -> AliasReport:
    canary = alias.canary
    sides = {"main": alias.submission_id, "canary": canary and canary.submission_id, "previous": alias.previous}
    since = canary.since if canary else alias.since
    return AliasReport(
        **dict(alias),
        previous=alias.previous,
        history=aliases.history(db, alias.alias),
        sides={side: engagement(db, name, since, alias=alias.alias) for side, name in sides.items() if name},
    )
