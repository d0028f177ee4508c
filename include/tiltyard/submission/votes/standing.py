"""Where a submission stands in the arena."""

from datetime import datetime

from pydantic import BaseModel, computed_field

from tiltyard.submission.votes.battle import RatingKind


class KindRating(BaseModel, frozen=True):
    """A rating from one kind of vote. Below the threshold for showing one, only the counts are given."""

    rating: float | None
    low: float | None
    high: float | None
    num_battles: int
    num_wins: int


class Standing(BaseModel, frozen=True):
    """The fields at the top come from the kind of vote that decides retirement, which `rated_by` names."""

    num_battles: int = 0
    num_wins: int = 0
    celo_rating: float | None = None
    celo_rating_low: float | None = None
    celo_rating_high: float | None = None
    rated_by: RatingKind | None = None
    ineligible_reason: str | None = "it has no battles"
    why_unranked: str | None = "it has no battles"  # the same, in words
    ratings: dict[RatingKind, KindRating] = {}
    rated_at: datetime | None = None

    @computed_field
    @property
    def win_ratio(self) -> float | None:
        return self.num_wins / self.num_battles if self.num_battles else None
