"""What the latest rating found, and each model's ratings over time."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.records.tables import fits, rating_points, standings
from tiltyard.submission.votes.battle import RatingKind
from tiltyard.submission.votes.standing import Standing


class FitSummary(BaseModel, frozen=True):
    inputs: str = ""  # a digest of what it was made from, to tell whether it is out of date
    fitted_at: datetime | None = None
    judge_agreement: str | None = None  # the judge's standing with people, where its votes decide


class StoredFit(FitSummary, frozen=True):
    kind: RatingKind | None = None  # of the votes that decide. Without one, it has none of the last three fields
    pairs: list[tuple[str, str]] = []
    scale: dict[RatingKind, dict[str, float]] = {}
    document: dict[str, Any] = {}
    human_ratings: bytes = b""
    deciding_ratings: bytes = b""


class RatingPoint(BaseModel, frozen=True):
    submission_id: str
    timestamp: datetime
    kind: RatingKind
    rating: float
    low: float
    high: float
    num_battles: int


def last_fit(db: sa.Connection) -> FitSummary:
    row = db.execute(sa.select(*(fits.c[name] for name in FitSummary.model_fields))).mappings().first()
    return FitSummary(**row or {})


def whole_fit(db: sa.Connection, **equal: str) -> dict[str, Any] | None:
    """Its document with its ratings, if it has these values. One statement reads them, so they are of one fit."""
    row = db.execute(
        sa.select(fits.c.document, fits.c.human_ratings, fits.c.deciding_ratings).filter_by(**equal)
    ).first()
    return row and row.document | {"human_ratings": row.human_ratings, "deciding_ratings": row.deciding_ratings}


def scale(db: sa.Connection) -> dict[RatingKind, dict[str, float]]:
    """The ratings that were last shown, which hold the scale in place for the next fit."""
    return db.scalar(sa.select(fits.c.scale)) or {}


def upcoming_pairs(db: sa.Connection) -> list[tuple[str, str]]:
    """Drawn at the last rating, so that a person's battle need not wait for a fit."""
    return [(left, right) for left, right in db.scalar(sa.select(fits.c.pairs)) or []]


def replace(db: sa.Connection, fit: StoredFit, new_standings: Mapping[str, Standing]) -> None:
    db.execute(fits.delete())
    db.execute(fits.insert(), dict(fit))
    db.execute(standings.delete())
    rows = [
        {
            "submission_id": name,
            "celo_rating": standing.celo_rating,
            "win_ratio": standing.win_ratio,
            "num_battles": standing.num_battles,
            "is_ranked": standing.ineligible_reason is None,
            "document": standing.model_dump(mode="json"),
        }
        for name, standing in new_standings.items()
    ]
    if rows:
        db.execute(standings.insert(), rows)


def count(db: sa.Connection) -> int:
    return db.execute(sa.select(sa.func.count()).select_from(standings)).scalar_one()


def rated_among(db: sa.Connection, names: Collection[str]) -> set[str]:
    return set(db.scalars(sa.select(standings.c.submission_id).where(standings.c.submission_id.in_(names))))


def add_points(db: sa.Connection, points: list[RatingPoint]) -> None:
    if points:
        db.execute(rating_points.insert(), [point.model_dump() for point in points])


def points_of(db: sa.Connection, submission_id: str) -> list[RatingPoint]:
    query = rating_points.select().filter_by(submission_id=submission_id).order_by(rating_points.c.id)
    return [RatingPoint.model_validate(dict(row)) for row in db.execute(query).mappings()]
