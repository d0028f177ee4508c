"""What retirement and pairing are told: the rules' settings, and the live models."""

from dataclasses import dataclass

from tiltyard.errors import InputError

MIN_VOTERS = 3


@dataclass(frozen=True)
class Policy:
    keep_top: int = 10
    min_battles: int = 50  # with fewer, a model is unrated: it is not ranked out, and ranks nobody out
    battle_cap: int = 5000
    family_friendly_floor: float | None = None
    unrated_days: float | None = None

    def __post_init__(self) -> None:
        for name in ("keep_top", "min_battles", "battle_cap"):
            if getattr(self, name) < 1:
                raise InputError(f"{name} must be 1 or more, not {getattr(self, name)}.")
        if self.family_friendly_floor is not None and not 0 <= self.family_friendly_floor <= 1:
            raise InputError(f"family_friendly_floor must be from 0 to 1, not {self.family_friendly_floor}.")
        if self.unrated_days is not None and not self.unrated_days >= 0:
            raise InputError(f"unrated_days must be 0 or more, not {self.unrated_days}.")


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
