"""What the latest rating found, and each model's ratings over time."""

from collections.abc import Collection, Mapping
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from tiltyard.records.tables import fits, rating_points, standings, submissions
from tiltyard.submission.votes.battle import RatingKind
from tiltyard.submission.votes.standing import Standing


class StoredFit(BaseModel, frozen=True):
    inputs: str = ""  # a digest of what it was made from, to tell whether it is out of date
    ratings: dict[str, float] = {}  # those that were shown, which hold the scale in place for the next fit
    fitted_at: datetime | None = None
    judge_agreement: str | None = None  # the judge's standing with people, where its votes decide


class RatingPoint(BaseModel, frozen=True):
    submission_id: str
    timestamp: datetime
    kind: RatingKind
    rating: float
    low: float
    high: float
    num_battles: int


def last_fit(db: sa.Connection, kind: RatingKind) -> StoredFit:
    return StoredFit.model_validate(db.scalar(sa.select(fits.c.document).filter_by(kind=kind)) or {})


def upcoming_pairs(db: sa.Connection) -> list[tuple[str, str]]:
    """Drawn at the last rating, so that a person's battle need not wait for a fit."""
    return [(left, right) for left, right in db.scalar(sa.select(fits.c.document).filter_by(kind="pairs")) or []]


def replace(
    db: sa.Connection,
    new_fits: Mapping[RatingKind, StoredFit],
    new_standings: Mapping[str, Standing],
    pairs: list[tuple[str, str]],
) -> None:
    db.execute(fits.delete())
    documents = [{"kind": kind, "document": fit.model_dump(mode="json")} for kind, fit in new_fits.items()]
    db.execute(fits.insert(), [*documents, {"kind": "pairs", "document": pairs}])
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


def rated_among(db: sa.Connection, names: Collection[str]) -> set[str]:
    return set(db.scalars(sa.select(standings.c.submission_id).where(standings.c.submission_id.in_(names))))


def output_lengths(db: sa.Connection) -> dict[str, int]:
    return dict(db.execute(sa.select(submissions.c.submission_id, submissions.c.max_output_tokens)).all())


def owners(db: sa.Connection) -> dict[str, str]:
    return dict(db.execute(sa.select(submissions.c.submission_id, submissions.c.developer_uid)).all())


def add_points(db: sa.Connection, points: list[RatingPoint]) -> None:
    if points:
        db.execute(rating_points.insert(), [point.model_dump() for point in points])


def points_of(db: sa.Connection, submission_id: str) -> list[RatingPoint]:
    query = rating_points.select().filter_by(submission_id=submission_id).order_by(rating_points.c.id)
    return [RatingPoint.model_validate(dict(row)) for row in db.execute(query).mappings()]
