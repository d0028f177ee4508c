"""The votes that count, and their stored fit as retirement and the promotion gate read it."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection

from tiltyard.arena.duel import are_too_many
from tiltyard.arena.judge_standing import judge_standing, standing_by_check, unchecked
from tiltyard.arena.policy import Contender
from tiltyard.arena.ratings import Rating, Ratings, fit, fit_combined
from tiltyard.arena.tally import Tally
from tiltyard.arena.voters import capped_tally, voters_of, weighted_as, without_weightiest_voter
from tiltyard.errors import InputError
from tiltyard.pipeline import datasets
from tiltyard.pipeline.ranking.contenders import eligibility
from tiltyard.pipeline.ranking.judge import picked_by, pinned_judge
from tiltyard.records import battles, judged, judges, standings, submissions
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.status import LIVE
from tiltyard.submission.votes.battle import RatingKind
from tiltyard.submission.votes.judge_names import is_learned
from tiltyard.submission.votes.standing import Agreement, JudgeStanding


@dataclass(frozen=True)
class Votes:
    people: Tally
    judged: Tally
    judge: str | None
    previous: dict[RatingKind, dict[str, float]]
    live: frozenset[str] = frozenset()
    picked: frozenset[str] = frozenset()  # the judge picks their replies, so its votes on them are left out
    checks: dict[str | None, Agreement] = field(default_factory=dict)  # of any judge
    untaught: Tally | None = None  # those of people's votes that a learned judge has not trained on
    unjudged: Counter[str] = field(default_factory=Counter)  # each model's battles that wait for the judge's vote
    _rated: dict[RatingKind, Ratings] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def read(cls, db: Connection, settings: Settings) -> Self:
        judge, untaught = _rated_judge(db, settings), None
        if judge and is_learned(judge):  # first, so that it has no vote that `people` lacks
            untaught = capped_tally(battles.counts_by_voter(db, judges.untaught(db, judge)))
        return cls(
            people=capped_tally(battles.counts_by_voter(db)),
            judged=judged_by(db, settings, judge, picked := picked_by(db, judge)),
            judge=judge,
            previous=standings.scale(db),
            live=frozenset(submissions.statuses(db, LIVE)),
            picked=frozenset(picked),
            checks=judged.checks(db),
            untaught=untaught,
            unjudged=judged.count_waiting(db)[judge],
        )

    def ratings(self, kind: RatingKind) -> Ratings:
        """Group 0, which is the one that is ranked, is that of the most live models."""
        if kind not in self._rated:
            previous = self.previous.get(kind)
            if kind == "combined":
                found = fit_combined(self.people, self.judged, untaught=self.vouching(), previous=previous)
            else:
                found = fit(self.people if kind == "human" else self.judged, previous=previous)
            self._rated[kind] = found.led_by(self.live)
        return self._rated[kind]

    def vouching(self) -> Tally:
        """People's votes by which the judge may be measured."""
        return weighted_as(self.untaught, self.people) if self.untaught else self.people

    def impartial(self, db: Connection) -> Self:
        """Without submitters' votes on their own models' battles, or those of the voter who then weighs most."""
        if self.people.ballots is None:
            return self
        owner = submissions.column(db, "developer_uid")
        rows = (row for row in battles.counts_by_voter(db) if row[0] not in (owner[row[1]], owner[row[2]]))
        return replace(self, people=without_weightiest_voter(capped_tally(rows)))

    def weights(self, kind: RatingKind) -> dict[str, float]:
        """Of each model's battles, once a voter's and a conversation's are capped."""
        found: Counter[str] = Counter()
        for tally in {"human": [self.people], "judge": [self.judged], "combined": [self.people, self.judged]}[kind]:
            found.update(dict(zip(tally.names, tally.per_model(tally.battles, tally.battles).round(), strict=True)))
        return dict(found)


def _rated_judge(db: Connection, settings: Settings) -> str | None:
    """Until the configured judge has voted, it is its latest version that has, or else the arena's previous judge."""
    cast, configured = judged.votes_cast(db), pinned_judge(db, settings) or None
    if configured and (versions := [name for name in judges.lineage(db, configured) if name in cast]):
        return versions[0]
    return next(iter(cast and judged.votes_cast(db, in_arena=True)), configured)


def on_the_arenas_set(db: Connection, settings: Settings) -> ColumnElement[bool]:
    """Of judged battles. Were those on other sets rated, a submitter could choose the set that favours their model.

    A conversation that the default set has too does count, as the arena will not fight on it again.
    """
    if keys := judged.keys_beyond(db, settings.dataset):
        with suppress(InputError):  # it is missing or has expired, which whatever needs it will say
            keys -= datasets.conversations(db, settings).by_key().keys()
    return judged.not_beyond(settings.dataset, keys)


def judged_by(
    db: Connection,
    settings: Settings,
    judge: str | None,
    picked: Collection[str],
    involving: Collection[str] | None = None,
) -> Tally:
    """With its earlier versions. A conversation's votes hang together, and are capped and clustered as a voter's."""
    is_rated = on_the_arenas_set(db, settings)
    rows = (row for version in judges.lineage(db, judge) for row in judged.counts(db, version, is_rated, involving))
    return capped_tally(row for row in rows if row[1] not in picked and row[2] not in picked)


class Fit(BaseModel, frozen=True):
    """No one voter or submitter has moved its impartial ratings."""

    fitted_at: datetime  # it counts every vote before then
    kind: RatingKind  # of the votes that decide
    shown: dict[str, Rating]  # the leaderboard's
    voters: Counter[str]
    conversations: Counter[str]
    weights: dict[str, float]
    picked: frozenset[str]
    often_unjudged: frozenset[str]  # the judge failed on so many of their battles that the rest are no fair sample
    standing: JudgeStanding
    other_standings: list[JudgeStanding] = []  # of the judges whose votes are not rated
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
            standing=judge_standing(
                votes.judge, votes.ratings("judge"), impartial.vouching(), votes.checks.get(votes.judge)
            ),
            other_standings=[standing_by_check(check) for name, check in votes.checks.items() if name != votes.judge],
            human_ratings=impartial.ratings("human").to_bytes(votes.live),
            deciding_ratings=b"" if kind == "human" else deciding.to_bytes(votes.live),
        )

    def impartial(self, kind: RatingKind) -> Ratings:
        """People's ratings, or those of the kind that decides."""
        return Ratings.from_bytes(self.human_ratings if kind == "human" else self.deciding_ratings)

    def standing_of(self, judge: str) -> JudgeStanding:
        """Any other judge than the one that is rated is known only by `battles agreement`."""
        return next((each for each in (self.standing, *self.other_standings) if each.judge == judge), unchecked(judge))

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
