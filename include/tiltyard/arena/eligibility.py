"""Which models are ranked. The leaderboard, pairing and the sweep all ask here."""

from dataclasses import dataclass
from typing import NamedTuple

from tiltyard.arena.ratings import Rating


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
            return Unranked(
                f"num_battles < {self.min_battles}", f"ranked after {self.min_battles:,} battles; it has {battles:,}"
            )
        if rating.group != 0:
            return Unranked(*["no battles connect it to the largest group of live models"] * 2)
        return None
