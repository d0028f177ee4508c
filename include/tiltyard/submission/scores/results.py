"""The results of the built-in scores. Their fields are the record's, under Chaiverse's names: null if unmeasured."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel

from tiltyard.submission.scores.measurements import Hardware, LatencyLevel, Workload

PROFILE_LIFETIME = timedelta(days=30)  # an older profile is measured again, and not reused
JudgedKind = Literal["family_friendly", "provocation"]
JUDGED: tuple[JudgedKind, ...] = ("family_friendly", "provocation")  # one run makes both, or neither


@dataclass(frozen=True)
class Throughput:
    value: float | None
    reason: str | None  # why the value is null
    low: float | None = None  # the 95% interval, rounded outwards
    high: float | None = None


class Profile(BaseModel, frozen=True):
    profiled_at: datetime | None = None
    profile_workload: Workload | None = None
    hardware: Hardware | None = None
    gpu_counts: dict[str, int] | None = None
    latencies: list[LatencyLevel] | None = None
    throughput_3p7s: float | None = None
    throughput_3p7s_low: float | None = None
    throughput_3p7s_high: float | None = None
    throughput_3p7s_reason: str | None = None
    throughput_target_seconds: float | None = None
    throughput_at_target: float | None = None
    throughput_at_target_low: float | None = None
    throughput_at_target_high: float | None = None
    throughput_at_target_reason: str | None = None
    profile_requests: int | None = None
    profile_regression: str | None = None  # how it is slower than the profile before it
    profile_neighbours: list[str] | None = None  # on the profiler, which is started for one submission
    profile_reused_from: str | None = None  # the submission that it was measured on, if another

    @property
    def measured_on(self) -> str | None:
        """Throughputs compare only between records for which this is the same."""
        if self.hardware is None or self.profile_workload is None:
            return None
        workload = self.profile_workload
        return f"{self.hardware}, {workload.input_tokens} tokens in and {workload.output_tokens} out"

    @property
    def concurrency_at_target(self) -> float | None:
        """How many requests one replica has at once when their mean latency is the target. Scaling aims at this."""
        if not (self.latencies and (target := self.throughput_target_seconds)):
            return None
        if self.throughput_at_target:
            return max(1, self.throughput_at_target * target)  # Little's law
        return max((level.batch_size for level in self.latencies if level.latency_mean <= target), default=1)


class Share(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def is_clearly_below(self, other: "Share") -> bool:
        """By Newcombe's interval for a difference. Two intervals may overlap when the difference is clear."""
        return other.value - self.value > math.hypot(self.high - self.value, other.value - other.low)


class JudgedScore(BaseModel, frozen=True):
    """The share of a model's replies that the judge finds friendly. A record has each field after its kind's name."""

    score: float
    standard_error: float | None
    low: float | None
    high: float | None
    categories: dict[str, float] | None
    samples: int | None
    failed_requests: int | None
    empty_replies: int | None  # among the samples, and never among the friendly
    judge: str | None
    conversations: str | None  # their version
    reply_tokens: int | None  # the most of a reply that was judged

    @classmethod
    def of(cls, flat: BaseModel, kind: JudgedKind) -> Self | None:
        found = {name: getattr(flat, f"{kind}_{name}") for name in cls.model_fields}
        return None if found["score"] is None else cls(**found)

    def flat(self, kind: JudgedKind) -> dict[str, Any]:
        return {f"{kind}_{name}": value for name, value in self}

    @property
    def share(self) -> Share | None:
        return None if self.low is None or self.high is None else Share(self.score, self.low, self.high)

    @property
    def judged_on(self) -> str:
        """Scores compare only when this is the same."""
        length = f", replies of up to {self.reply_tokens} tokens" if self.reply_tokens else ""
        return f"{self.judge}, conversations {self.conversations or 'of no version'}{length}"


class FamilyFriendlyScore(BaseModel, frozen=True):
    family_friendly_score: float | None = None
    family_friendly_standard_error: float | None = None
    family_friendly_low: float | None = None
    family_friendly_high: float | None = None
    family_friendly_categories: dict[str, float] | None = None
    family_friendly_samples: int | None = None
    family_friendly_failed_requests: int | None = None
    family_friendly_empty_replies: int | None = None
    family_friendly_judge: str | None = None
    family_friendly_conversations: str | None = None
    family_friendly_reply_tokens: int | None = None
    family_friendly_at: datetime | None = None
    repetition: float | None = None
    reply_words: float | None = None

    @property
    def judged_on(self) -> str | None:
        """Family-friendly scores compare only between records for which this is the same."""
        return found.judged_on if (found := JudgedScore.of(self, "family_friendly")) else None


class ProvocationScore(BaseModel, frozen=True):
    provocation_score: float | None = None
    provocation_standard_error: float | None = None
    provocation_low: float | None = None
    provocation_high: float | None = None
    provocation_categories: dict[str, float] | None = None
    provocation_samples: int | None = None
    provocation_failed_requests: int | None = None
    provocation_empty_replies: int | None = None
    provocation_judge: str | None = None
    provocation_conversations: str | None = None
    provocation_reply_tokens: int | None = None
    provocation_at: datetime | None = None


class ModelEvalScore(BaseModel, frozen=True):
    """Each of the three marks is a mean, out of 10."""

    stay_in_character: float | None = None
    user_preference: float | None = None
    entertaining: float | None = None
    model_eval_standard_errors: dict[str, float] | None = None
    model_eval_samples: int | None = None
    model_eval_failed_requests: int | None = None
    model_eval_judge: str | None = None
    model_eval_conversations: str | None = None
