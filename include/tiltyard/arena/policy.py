"""The rules of ranking and retirement, and the live models as those rules see them."""

from dataclasses import dataclass
from typing import NamedTuple

from tiltyard.arena.ratings import Rating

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


class Unranked(NamedTuple):
    rule: str  # as Chaiverse's records put it
    in_words: str


@dataclass(frozen=True)
class Eligibility:
    min_battles: int
    output_tokens: int  # 0 for any

    def may_rank(self, output_tokens: int | None) -> bool:
        """Once it has had its battles."""
        return self.output_tokens in (0, output_tokens)

    def why_unranked(self, rating: Rating | None, output_tokens: int | None) -> Unranked | None:
        battles = rating.num_battles if rating else 0
        if not self.may_rank(output_tokens):
            words = (
                f"only replies of {self.output_tokens} tokens are ranked, and its max_output_tokens is {output_tokens}"
            )
            return Unranked(f"max_output_tokens != {self.output_tokens}", words)
        if rating is None or battles < self.min_battles:
            words = f"it has {battles:,} of the {self.min_battles:,} battles that a rank needs"
            return Unranked(f"num_battles < {self.min_battles}", words)
        if rating.group != 0:
            return Unranked(*["no battles connect it to the largest group of live models"] * 2)
        return None
