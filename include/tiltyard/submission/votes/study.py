"""What `compare` and `tune` are asked, and what they and A/B tests find."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints

from tiltyard.submission.confs import SubmissionName
from tiltyard.submission.datasets import CheckCounts, DatasetName, Regression
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import VoteKind
from tiltyard.submission.votes.standing import Trust
from tiltyard.submission.votes.style import UNMEASURED, StyleControlled
from tiltyard.validation import Strict

Verdict = Literal["better", "no_worse", "worse", "undecided"]
PASSING: tuple[Verdict, ...] = ("better", "no_worse")
DEFAULT_MARGIN = 25.0
Blocker = Literal["votes", "judge", "failures", "regressions", "family_friendly", "provocation", "latency"]
Fate = Literal["won", "lost_final", "worse_half", "failed", "too_slow"]

_JUDGES = "`learned`, a reward model's repo, or PROVIDER:MODEL. Default: the platform's"
_DATASET = "The name of the conversations to judge on. Default: the platform's."
JudgeName = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00-\x1f]+$", max_length=500)]


def signed(points: float) -> str:
    """A bound just off zero decides a verdict, so it is not rounded to zero."""
    return f"{points:+.1f}" if 0.05 <= abs(points) < 1 else f"{round(points):+d}"


class CompareConf(Strict):
    new: SubmissionName = Field(title="New model")
    old: SubmissionName = Field(title="Old model")
    battles: int | None = Field(
        None, ge=0, le=1_000_000, description="The most to fight. With 0, the stored votes decide."
    )
    margin: float = Field(
        DEFAULT_MARGIN, ge=0, le=1000, description=f"Points by which it may be worse. Default: {DEFAULT_MARGIN:g}."
    )
    judge: JudgeName | None = Field(None, description=f"`people`, {_JUDGES}.")
    dataset: DatasetName | None = Field(None, title="Data set", description=_DATASET)


class TuneConf(Strict):
    submission_id: SubmissionName
    space: dict[str, Any] | str = Field(  # the trigger form sends JSON as text
        description='The values to try, as JSON: {"temperature": [0.7, 1], "formatter": ["chatml", "chat_template"]}'
    )
    battles: int | None = Field(None, ge=1, le=1_000_000, description="To spend in all.")
    max_latency: float | None = Field(
        None, gt=0, title="Latency limit", description="On a variant's median, in seconds. Default: near the start's."
    )
    judge: JudgeName | None = Field(None, description=f"{_JUDGES}.")
    dataset: DatasetName | None = Field(None, title="Data set", description=_DATASET)


class Example(BaseModel, frozen=True):
    message: str  # the conversation's last
    new_reply: str
    old_reply: str
    winner: Literal["new", "old"]


class Comparison(BaseModel, frozen=True):
    new: str
    old: str
    verdict: Verdict
    # In points by which the new one leads. Null without a battle that connects them.
    gap: float | None
    low: float | None
    high: float | None
    style_controlled: StyleControlled = UNMEASURED  # the gap in their battles with each other. It decides nothing
    margin: float
    battles: int
    wins: int  # these three are of their battles with each other
    ties: int
    losses: int
    conversations: int | None = None  # null in a comparison that did not count them
    failed_battles: int = 0  # those that a model lost by not answering, and those that have no vote
    blocked_by: list[Blocker] = []
    dataset: str | None = None  # the one that was asked for, or else the one that gave the gap, if it has a name
    checks: CheckCounts = CheckCounts()
    regressions: list[Regression] = []  # the first few
    judge: str | None = None  # where one's votes gave the gap, or `people` for those of a queue
    judge_standing: Trust | None = None
    reasons: list[str]  # the first names what decided it
    examples: list[Example]
    fitted_at: datetime | None = None  # its ratings count every vote before then
    timestamp: datetime = Field(default_factory=now)

    @property
    def passes(self) -> bool:
        return self.verdict in PASSING

    @property
    def headline(self) -> str:
        """The verdict, with what blocked it unless that is the votes."""
        checks = [blocker.replace("_", "-") for blocker in self.blocked_by if blocker != "votes"]
        return f"{self.verdict} (blocked by: {', '.join(checks)})" if checks else self.verdict


class TunedVariant(BaseModel, frozen=True):
    settings: dict[str, Any]
    rating: float  # in points above the start. The search flatters those that it picked
    battles: int
    latency: float | None  # the median, in seconds
    fate: Fate
    outcome: str  # the same, in words

    @property
    def in_words(self) -> str:
        values = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in self.settings.items())
        return " ".join(values) or "the start"


class TuneResult(BaseModel, frozen=True):
    start: str
    winner: str  # the start, unless a variant won
    settings: dict[str, Any]
    gain: float
    low: float
    high: float
    battles: int
    variants: list[TunedVariant]
    notes: list[str]
    judge: str | None = None
    dataset: str | None = None
    timestamp: datetime = Field(default_factory=now)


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
    """Its models are held `protected` while they battle each other."""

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
