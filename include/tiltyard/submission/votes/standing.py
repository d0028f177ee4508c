"""Where a submission stands in the arena, and where a judge stands with people."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from tiltyard.submission.votes.battle import RatingKind
from tiltyard.submission.votes.style import UNMEASURED, StyleControlled

Trust = Literal["unchecked", "agrees", "no_better_than_chance"]


class Rule(StrEnum):
    """Why a sweep does what it does with a model."""

    BELOW_FLOOR = "below_floor"
    UNRATED_TOO_LONG = "unrated_too_long"
    OUTRANKED = "outranked"
    BEHIND_AT_CAP = "behind_at_cap"
    MEMBER_RETIRED = "member_retired"
    RETENTION_OVER = "retention_over"
    STALE_PROFILE = "stale_profile"
    # These keep it.
    TOO_LITTLE_EVIDENCE = "too_little_evidence"
    NOT_CONFIDENTLY_OUT = "not_confidently_out"
    AMONG_THE_BEST = "among_the_best"
    JUDGE_UNCHECKED = "judge_unchecked"


class KindRating(BaseModel, frozen=True):
    """A rating from one kind of vote. Below the threshold for showing one, only the counts are given."""

    rating: float | None
    low: float | None
    high: float | None
    num_battles: int
    num_wins: int
    style_controlled: StyleControlled | None = Field(None, exclude_if=lambda found: found is None)


class Standing(BaseModel, frozen=True):
    """The fields at the top come from the kind of vote that decides retirement, which `rated_by` names."""

    num_battles: int = 0
    num_wins: int = 0
    celo_rating: float | None = None
    celo_rating_low: float | None = None
    celo_rating_high: float | None = None
    style_controlled: StyleControlled = UNMEASURED
    rated_by: RatingKind | None = None
    ineligible_reason: str | None = "it has no battles"
    why_unranked: str | None = "it has no battles"  # the same, in words
    ratings: dict[RatingKind, KindRating] = {}
    rated_at: datetime | None = None

    @computed_field
    @property
    def win_ratio(self) -> float | None:
        return self.num_wins / self.num_battles if self.num_battles else None


class Agreement(BaseModel, frozen=True):
    judge: str
    battles: int = Field(description="Those in which people chose a side. The judge is asked about no others.")
    agreed: int
    judge_ties: int
    people_ties: int = Field(description="Left out, and not among `battles`.")
    agreement: float = Field(description="(agreed + judge_ties / 2) / battles, so that guessing gives 0.5.")
    low: float
    high: float


class JudgeStanding(BaseModel, frozen=True):
    judge: str | None  # null for imported votes that name none
    trust: Trust
    in_words: str
