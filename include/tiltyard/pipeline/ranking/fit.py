"""The stored fit, as retirement and the promotion gate read it. No one voter or submitter has moved its ratings."""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field

from tiltyard.arena.duel import are_too_many
from tiltyard.arena.judge_standing import unchecked
from tiltyard.arena.policy import Contender
from tiltyard.arena.ratings import Rating, Ratings
from tiltyard.arena.voters import voters_of
from tiltyard.pipeline.ranking.contenders import eligibility
from tiltyard.pipeline.ranking.votes import Votes
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.votes.battle import RatingKind
from tiltyard.submission.votes.standing import JudgeStanding


class Fit(BaseModel, frozen=True):
    fitted_at: datetime  # it counts every vote before then
    kind: RatingKind  # of the votes that decide
    shown: dict[str, Rating]  # the leaderboard's
    voters: Counter[str]
    conversations: Counter[str]
    weights: dict[str, float]
    picked: frozenset[str]
    often_unjudged: frozenset[str]  # the judge failed on so many of their battles that the rest are no fair sample
    standing: JudgeStanding
    # As `Ratings.to_bytes` gives them. The second is empty where people's votes decide.
    human_ratings: bytes = Field(exclude=True, repr=False)
    deciding_ratings: bytes = Field(exclude=True, repr=False)

    @classmethod
    def of(cls, votes: Votes, impartial: Votes, kind: RatingKind, fitted_at: datetime) -> Self:
        voted = Counter({name: each.num_battles for name, each in votes.ratings("judge").by_name.items()})
        deciding = (votes if kind == "judge" else impartial).ratings(kind)  # a judge's votes are the same in both
        return cls(
            fitted_at=fitted_at,
            kind=kind,
            shown=votes.ratings(kind).by_name,
            voters=voters_of(impartial.people),
            conversations=voters_of(impartial.judged),
            weights=impartial.weights(kind),
            picked=votes.picked,
            often_unjudged={name for name, count in votes.unjudged.items() if are_too_many(count, count + voted[name])},
            standing=impartial.standing(votes.ratings("judge")),
            human_ratings=impartial.ratings("human").to_bytes(votes.live),
            deciding_ratings=b"" if kind == "human" else deciding.to_bytes(votes.live),
        )

    def impartial(self, kind: RatingKind) -> Ratings:
        """People's ratings, or those of the kind that decides."""
        return Ratings.from_bytes(self.human_ratings if kind == "human" else self.deciding_ratings)

    def standing_of(self, judge: str) -> JudgeStanding:
        """Any other judge than the one that is rated has no votes by which to check it."""
        return self.standing if judge == self.standing.judge else unchecked(judge)

    def voters_behind(self, name: str, kind: RatingKind) -> int | None:
        """With a judge's ratings as the prior, people's votes on any model bear on all."""
        return {"human": self.voters[name], "combined": max(self.voters.values(), default=0)}.get(kind)

    def ranked(self, settings: Settings, live: list[Contender], records: dict[str, Record]) -> list[Contender]:
        """With what the votes say of each."""
        field = [self._contender(settings, each, records[each.name]) for each in live if each.name in records]
        best_first = sorted(
            (each.name for each in field if not each.unranked), key=lambda name: -self.shown[name].rating
        )
        ranks = {name: rank for rank, name in enumerate(best_first, 1)}
        return [replace(each, rank=ranks.get(each.name)) for each in field]

    def _contender(self, settings: Settings, plain: Contender, record: Record) -> Contender:
        name, kind = plain.name, settings.deciding_votes
        rule = eligibility(settings).why_unranked(self.shown.get(name), record.max_output_tokens)
        unranked = rule.in_words if rule else None
        if kind == "judge" and name in self.picked:
            unranked = "the judge picks its replies, and so does not rate it"
        elif kind != "human" and name in self.often_unjudged:
            unranked = "too many of its judged battles have no vote"
        return replace(
            plain,
            unranked=unranked,
            voters=self.voters_behind(name, kind),
            conversations=self.conversations[name] if kind == "judge" else None,
            weight=self.weights.get(name, 0),
        )
