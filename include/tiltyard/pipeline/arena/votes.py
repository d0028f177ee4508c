"""The stored votes that count, and their ratings."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

from sqlalchemy import Connection

from tiltyard.arena.ratings import Ratings, fit, fit_combined
from tiltyard.arena.tally import Tally
from tiltyard.arena.voters import capped_tally, voters_of, without_weightiest_voter
from tiltyard.records import battles, standings
from tiltyard.submission.votes.battle import RATING_KINDS, RatingKind


@dataclass(frozen=True)
class Votes:
    people: Tally
    judged: Tally
    judge: str | None
    previous: dict[RatingKind, dict[str, float]]

    @classmethod
    def read(cls, db: Connection, judge: str = "") -> Self:
        """Of one judge: the configured one if it has voted, and otherwise the latest."""
        voters = battles.judges(db)
        chosen = ([name for name in voters if is_judge(name, judge)] or voters)[:1]
        return cls(
            people=capped_tally(battles.counts_by_voter(db, "human")),
            judged=judged_by(db, *chosen),
            judge=chosen[0] if chosen else None,
            previous={kind: standings.last_fit(db, kind).ratings for kind in RATING_KINDS},
        )

    def ratings(self, kind: RatingKind) -> Ratings:
        if kind == "combined":
            return fit_combined(self.people, self.judged, previous=self.previous[kind] or None)
        return fit(self.people if kind == "human" else self.judged, previous=self.previous[kind] or None)

    def without_own_votes(self, db: Connection) -> Self:
        """Those of submitters, on their own models' battles."""
        if self.people.ballots is None:
            return self
        owner = standings.owners(db)
        rows = (row for row in battles.counts_by_voter(db, "human") if row[0] not in (owner[row[1]], owner[row[2]]))
        return replace(self, people=capped_tally(rows))

    def for_retirement(self, kind: RatingKind) -> tuple[Ratings, Counter[str], dict[str, float]]:
        """Ratings that no one voter has moved, each model's voters, and the weight of its battles."""
        people = without_weightiest_voter(self.people)
        weights: Counter[str] = Counter()
        for tally in {"human": [people], "judge": [self.judged], "combined": [people, self.judged]}[kind]:
            weights.update(dict(zip(tally.names, tally.per_model(tally.battles, tally.battles).round(), strict=True)))
        return replace(self, people=people).ratings(kind), voters_of(self.people), dict(weights)


def judged_by(db: Connection, *judges: str | None) -> Tally:
    return Tally.from_counts(row[1:] for judge in judges for row in battles.counts_by_voter(db, "judge", voter=judge))


def is_judge(voter: str | None, setting: str) -> bool:
    """A reward model votes under its name and its revision."""
    return bool(voter and setting) and setting in (voter, str(voter).rpartition("@")[0])
