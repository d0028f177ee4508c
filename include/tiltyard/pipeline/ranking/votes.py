"""The stored votes that count, and their ratings."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Self

from sqlalchemy import Connection

from tiltyard.arena.judge_standing import judge_standing
from tiltyard.arena.ratings import Ratings, fit, fit_combined
from tiltyard.arena.tally import Tally
from tiltyard.arena.voters import capped_tally, without_weightiest_voter
from tiltyard.pipeline.ranking.judge import picked_by, pinned_among
from tiltyard.records import battles, judged, standings, submissions
from tiltyard.submission.status import LIVE
from tiltyard.submission.votes.battle import RatingKind
from tiltyard.submission.votes.standing import Agreement, JudgeStanding


@dataclass(frozen=True)
class Votes:
    people: Tally
    judged: Tally
    judge: str | None
    previous: dict[RatingKind, dict[str, float]]
    live: frozenset[str] = frozenset()
    picked: frozenset[str] = frozenset()  # the judge picks their replies, so its votes on them are left out
    check: Agreement | None = None
    unjudged: Counter[str] = field(default_factory=Counter)  # each model's battles that wait for the judge's vote
    _rated: dict[RatingKind, Ratings] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def read(cls, db: Connection, setting: str = "") -> Self:
        """Ratings use one judge. Until the configured one has voted, they use the previous one."""
        cast = judged.votes_cast(db)
        judge = pinned_among(cast, setting) or None
        if cast and not (judge and judge in cast):
            judge = next(iter(cast))
        return cls(
            people=capped_tally(battles.counts_by_voter(db)),
            judged=judged_by(db, judge, picked := picked_by(db, judge)),
            judge=judge,
            previous=standings.scale(db),
            live=frozenset(submissions.statuses(db, LIVE)),
            picked=frozenset(picked),
            check=judged.checks(db).get(judge),
            unjudged=judged.count_waiting(db)[judge],
        )

    def ratings(self, kind: RatingKind) -> Ratings:
        """Group 0, which is the one that is ranked, is that of the most live models."""
        if kind not in self._rated:
            previous = self.previous.get(kind)
            if kind == "combined":
                found = fit_combined(self.people, self.judged, previous=previous)
            else:
                found = fit(self.people if kind == "human" else self.judged, previous=previous)
            self._rated[kind] = found.led_by(self.live)
        return self._rated[kind]

    def impartial(self, db: Connection) -> Self:
        """Without submitters' votes on their own models' battles, or those of the voter who then weighs most."""
        if self.people.ballots is None:
            return self
        owner = submissions.column(db, "developer_uid")
        rows = (row for row in battles.counts_by_voter(db) if row[0] not in (owner[row[1]], owner[row[2]]))
        return replace(self, people=without_weightiest_voter(capped_tally(rows)))

    def standing(self, by_judge: Ratings) -> JudgeStanding:
        return judge_standing(self.judge, by_judge, self.people, self.check)

    def weights(self, kind: RatingKind) -> dict[str, float]:
        """Of each model's battles, once a voter's and a conversation's are capped."""
        found: Counter[str] = Counter()
        for tally in {"human": [self.people], "judge": [self.judged], "combined": [self.people, self.judged]}[kind]:
            found.update(dict(zip(tally.names, tally.per_model(tally.battles, tally.battles).round(), strict=True)))
        return dict(found)


def judged_by(
    db: Connection, judge: str | None, picked: Collection[str], involving: Collection[str] | None = None
) -> Tally:
    """A conversation's votes hang together as a voter's do, so they are capped and clustered in the same way."""
    rows = judged.counts(db, judge, involving)
    return capped_tally(row for row in rows if row[1] not in picked and row[2] not in picked)


def version_of_inputs(db: Connection) -> object:
    """Changes whenever `Votes.read` would give something else."""
    live = list(submissions.statuses(db, LIVE))
    return battles.version_of_votes(db), live, judged.checks(db), dict(judged.count_waiting(db))
