"""The ratings that retirement and the promotion gate go by. No one voter or submitter has moved them."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

from tiltyard.arena.duel import are_too_many
from tiltyard.arena.judge_standing import unchecked
from tiltyard.arena.policy import Contender
from tiltyard.arena.ratings import Ratings
from tiltyard.arena.voters import voters_of
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.contenders import eligibility
from tiltyard.pipeline.ranking.kept_fits import kept_until_votes_change
from tiltyard.pipeline.ranking.votes import Votes
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.votes.battle import VOTE_KINDS, RatingKind
from tiltyard.submission.votes.standing import JudgeStanding


@dataclass(frozen=True)
class DecidingRatings:
    """They take seconds in a large arena, so they are worked out before any write lock is taken."""

    shown: Ratings  # the leaderboard's
    impartial: dict[RatingKind, Ratings]
    voters: Counter[str]
    conversations: Counter[str]
    weights: dict[str, float]
    picked: frozenset[str]
    often_unjudged: frozenset[str]  # the judge failed on so many of their battles that the rest are no fair sample
    standing: JudgeStanding

    @classmethod
    def of(cls, votes: Votes, impartial: Votes, kind: RatingKind) -> Self:
        ratings = {each: impartial.ratings(each) for each in dict.fromkeys([*VOTE_KINDS, kind])}
        voted = Counter({name: each.num_battles for name, each in ratings["judge"].by_name.items()})
        return cls(
            shown=ratings[kind] if votes is impartial or kind == "judge" else votes.ratings(kind),
            impartial=ratings,
            voters=voters_of(impartial.people),
            conversations=voters_of(impartial.judged),
            weights=impartial.weights(kind),
            picked=votes.picked,
            often_unjudged=frozenset(
                name for name, count in votes.unjudged.items() if are_too_many(count, count + voted[name])
            ),
            standing=impartial.standing(ratings["judge"]),
        )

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
            (each.name for each in field if not each.unranked), key=lambda name: -self.shown.by_name[name].rating
        )
        ranks = {name: rank for rank, name in enumerate(best_first, 1)}
        return [replace(each, rank=ranks.get(each.name)) for each in field]

    def _contender(self, settings: Settings, plain: Contender, record: Record) -> Contender:
        name, kind = plain.name, settings.deciding_votes
        rule = eligibility(settings).why_unranked(self.shown.by_name.get(name), record.max_output_tokens)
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


@kept_until_votes_change
def deciding_ratings(platform: Platform) -> DecidingRatings:
    with platform.db.read() as db:
        votes = Votes.read(db, platform.settings.battle_judge)
        impartial = votes.impartial(db)
    return DecidingRatings.of(votes, impartial, platform.settings.deciding_votes)
