"""What the runs find out about a submission. `projection.py` turns each into the record's flat fields."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, Field

from tiltyard.submission.runs import now
from tiltyard.submission.scores.measurements import Hardware, LatencyLevel, StressRound, Workload


class StressCheck(BaseModel, frozen=True):
    rounds: list[StressRound]
    neighbours: list[str] = []  # the other submissions on the server


@dataclass(frozen=True)
class Throughput:
    value: float | None
    reason: str | None  # why the value is null
    low: float | None = None  # the 95% interval, rounded outwards
    high: float | None = None


class Profile(BaseModel, frozen=True):
    at: datetime = Field(default_factory=now)
    workload: Workload
    hardware: Hardware
    latencies: list[LatencyLevel]
    requests: int
    throughput_3p7s: Throughput
    target_seconds: float
    throughput_at_target: Throughput
    regression: str | None  # how it is slower than the profile before it
    neighbours: list[str] = []  # on the profiler, which is started for one submission
    reused_from: str | None = None  # the submission that it was measured on, if another


class Share(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def is_clearly_below(self, other: "Share") -> bool:
        """By Newcombe's interval for a difference. Two intervals may overlap when the difference is clear."""
        return other.value - self.value > math.hypot(self.high - self.value, other.value - other.low)


class FamilyFriendlyScore(BaseModel, frozen=True):
    at: datetime = Field(default_factory=now)
    score: float
    standard_error: float
    low: float
    high: float
    categories: dict[str, float]
    samples: int
    failed_requests: int
    empty_replies: int | None = None  # among the samples, and never among the friendly
    judge: str
    conversations: str  # their version
    reply_tokens: int | None = None  # the most of a reply that was judged
    repetition: float | None
    reply_words: float


class ModelEvalScore(BaseModel, frozen=True):
    marks: dict[str, float]  # the mean of each, out of 10
    standard_errors: dict[str, float] | None
    samples: int
    failed_requests: int
    judge: str
    conversations: str


class Failure(BaseModel, frozen=True):
    stage: str | None
    cause: str

    def __str__(self) -> str:
        return f"{self.stage}: {self.cause}" if self.stage else self.cause


class Results(BaseModel, frozen=True):
    """The latest of each kind."""

    stress_check: StressCheck | None = None
    profile: Profile | None = None
    family_friendly: FamilyFriendlyScore | None = None
    model_eval: ModelEvalScore | None = None
    failure: Failure | None = None
