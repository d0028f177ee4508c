"""An A/B test: models held `protected` while they battle each other."""

from datetime import datetime

from pydantic import BaseModel

from tiltyard.submission.votes.battle import VoteKind


class HeadToHead(BaseModel, frozen=True):
    first: str
    second: str
    first_wins: int
    second_wins: int
    ties: int
    first_share: float | None  # a tie counts as half a win; null without battles
    low: float | None
    high: float | None


class AbTest(BaseModel, frozen=True):
    name: str
    members: list[str]
    started_by: str
    run_id: str
    started_at: datetime
    until: datetime | None
    battles: int | None
    votes: VoteKind
    after_battle: int  # only battles stored later than this one count
    protected_before: list[str]  # these stay protected when the test ends
    expires_at: datetime | None = None  # a submitter's test holds its models no longer than a protection would
    ended_at: datetime | None = None
    stopped_by: str | None = None  # who ended it before its time
    results: list[HeadToHead] = []

    @property
    def deadline(self) -> datetime | None:
        return min(filter(None, (self.until, self.expires_at)), default=None)

    @property
    def battles_fought(self) -> int:
        return sum(pair.first_wins + pair.second_wins + pair.ties for pair in self.results)
