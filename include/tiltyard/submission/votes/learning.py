"""What a judge learns from, and what is known of each version of it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from tiltyard.submission.messages import Conversation
from tiltyard.submission.runs import now

LabelSource = Literal["vote", "retry", "thumb"]
ExportFormat = Literal["dpo", "kto"]  # pairs from votes and retries; single replies from thumbs


class Label(BaseModel, frozen=True):
    """A person's word on the replies to one conversation. A thumb has only `chosen` or only `rejected`."""

    id: str  # a vote's is that of its battle
    source: LabelSource
    conversation: Conversation
    chosen: str | None
    rejected: str | None
    weight: float = 1  # less where one voter has cast many


class CurvePoint(BaseModel, frozen=True):
    pairs: int  # trained on
    accuracy: float


class JudgeReport(BaseModel, frozen=True):
    """Each accuracy is on votes whose prompts the judge did not train on. It is null if there are too few."""

    accepted: bool
    pairs: int
    accuracy: float | None = None
    low: float | None = None
    high: float | None = None
    length_baseline: float | None = Field(None, description="The accuracy of a judge that is fitted on length alone.")
    reasons: list[str]
    prompts: int = 0
    votes_needed: int | None = Field(None, description="About how many more, where more could get it accepted.")
    retries: int = Field(0, description="Those that it learned from. It leaves them out unless they help.")
    thumbs: int = 0
    curve: list[CurvePoint] = []


class JudgeVersion(JudgeReport, frozen=True):
    name: str
    base: str
    trained_by: str
    in_use: bool = False
    timestamp: datetime = Field(default_factory=now)
