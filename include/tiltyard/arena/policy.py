"""What retirement and pairing are told: the rules' settings, and the live models."""

from dataclasses import dataclass

MIN_VOTERS = 3


@dataclass(frozen=True)
class Policy:
    keep_top: int = 10
    min_battles: int = 50  # with fewer, a model is unrated: it is not ranked out, and ranks nobody out
    battle_cap: int = 5000
    family_friendly_floor: float | None = None
    unrated_days: float | None = None


@dataclass(frozen=True)
class Contender:
    """A live model."""

    name: str
    spared: str | None = None  # why it may not be touched, such as "it is protected"; it still counts as a rival
    days_live: float = 0
    family_friendly_score: float | None = None
    family_friendly_samples: int | None = None
    family_friendly_high: float | None = None  # the top of its interval, where the record has one
    unranked: str | None = None  # why; it is then nobody's rival, and no rating retires it
    rank: int | None = None  # among the live models on the leaderboard, whose votes may be more than the sweep's
    voters: int | None = None  # where people's votes decide
    conversations: int | None = None  # where a judge's do
    weight: float | None = None  # of its battles, once a voter's and a conversation's are capped
