"""The record: everything that is known about one submission. What was not measured is null."""

from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, computed_field

from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.measurements import Fidelity, Hardware, JudgedReply, LatencyLevel, StressRound, Workload
from tiltyard.submission.names import size_label
from tiltyard.submission.plan import Plan
from tiltyard.submission.request import Quantization, SubmissionRequest, SubmissionType
from tiltyard.submission.runs import Assignment, Score
from tiltyard.submission.standing import Standing
from tiltyard.submission.status import LIVE, UNFINISHED, ScoreStatus, Status
from tiltyard.submission.tally import Tally
from tiltyard.submission.templates import Formatter


class Bookkeeping(BaseModel, frozen=True):
    """What the tasks need to remember. It is stored with the record and left out of what users see."""

    request: SubmissionRequest
    rollout: Assignment  # the run that took the record live, or is doing so
    plan: Plan | None = None
    server: str | None = None
    server_deaths: list[datetime] = []
    score_runs: dict[Score, Assignment] = {}
    score_retries: dict[Score, int] = {}
    tally: Tally | None = None  # of a family-friendly score that is under way
    least_friendly: list[JudgedReply] = []  # may offend, so they are shown only when asked for


class PublicRecord(Standing, frozen=True):
    """What users see."""

    submission_id: str
    run_id: str
    developer_uid: str
    is_internal_developer: bool = False
    timestamp: datetime
    status: Status = Status.PENDING
    status_since: datetime
    status_reason: str | None = None
    failure_reason: str | None = None
    waiting: str | None = None
    warnings: list[str] = []

    submission_type: SubmissionType = "basic"
    submissions: list[str] = []
    model_name: str
    experiment: str | None = None
    model_repo: str | None = None
    revision: str | None = None
    quantization: Quantization = "auto"
    gpu_pool: str | None = None
    reward_repo: str | None = None
    generation_params: GenerationParams = GenerationParams()
    formatter: Formatter = Formatter()
    reward_formatter: Formatter = Formatter()

    model_architecture: str | None = None
    model_num_parameters: int | None = None
    resolved_reward_model: str | None = None
    resolved_gpu_pool: str | None = None
    quantization_scheme: str | None = None
    quantization_group_size: int | None = None
    quantization_notes: list[str] = []
    fidelity: Fidelity | None = None
    artifact: str | None = None
    artifact_bytes: int | None = None
    endpoint: str | None = None
    deployed_at: datetime | None = None
    stress_rounds: list[StressRound] = []

    profiling_status: ScoreStatus = ScoreStatus.PENDING
    profiling_cause: str | None = None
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
    profile_regression: str | None = None

    family_friendly_status: ScoreStatus = ScoreStatus.PENDING
    family_friendly_cause: str | None = None
    family_friendly_score: float | None = None
    family_friendly_standard_error: float | None = None
    family_friendly_low: float | None = None
    family_friendly_high: float | None = None
    family_friendly_categories: dict[str, float] | None = None
    family_friendly_samples: int | None = None
    family_friendly_failed_requests: int | None = None
    family_friendly_judge: str | None = None
    family_friendly_conversations: str | None = None
    family_friendly_at: datetime | None = None
    repetition: float | None = None
    reply_words: float | None = None

    model_eval_status: ScoreStatus = ScoreStatus.SKIPPED
    model_eval_cause: str | None = "no M-Eval judge is configured"
    stay_in_character: float | None = None
    user_preference: float | None = None
    entertaining: float | None = None
    model_eval_standard_errors: dict[str, float] | None = None
    model_eval_samples: int | None = None
    model_eval_failed_requests: int | None = None
    model_eval_judge: str | None = None
    model_eval_conversations: str | None = None

    thumbs_up: int = 0
    thumbs_down: int = 0
    propriety_score: float | None = None
    propriety_total_count: int = 0

    @computed_field
    @property
    def best_of(self) -> int:
        return self.generation_params.best_of

    @computed_field
    @property
    def max_input_tokens(self) -> int:
        return self.generation_params.max_input_tokens

    @computed_field
    @property
    def max_output_tokens(self) -> int:
        return self.generation_params.max_output_tokens

    @computed_field
    @property
    def display_name(self) -> str:
        return self.model_name

    @computed_field
    @property
    def model_group(self) -> str:
        return (self.model_repo or "")[:24]

    @computed_field
    @property
    def model_size(self) -> str | None:
        return None if self.model_num_parameters is None else size_label(self.model_num_parameters)

    @computed_field
    @property
    def language_model(self) -> str:
        return self.model_repo or ",".join(self.submissions)

    @computed_field
    @property
    def reward_model(self) -> str:
        return self.reward_repo or "default"

    @computed_field
    @property
    def is_custom_reward(self) -> bool:
        return self.reward_repo is not None

    @computed_field
    @property
    def ranking_group(self) -> str:
        return "blended" if self.is_blend else "single"

    @computed_field
    @property
    def us_pacific_date(self) -> date:
        return self.timestamp.astimezone(ZoneInfo("America/Los_Angeles")).date()

    @property
    def is_blend(self) -> bool:
        return self.submission_type != "basic"

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def measured_on(self) -> str | None:
        """Throughputs compare only between records for which this is the same."""
        if self.hardware is None or self.profile_workload is None:
            return None
        workload = self.profile_workload
        return f"{self.hardware}, {workload.input_tokens} tokens in and {workload.output_tokens} out"

    @property
    def judged_on(self) -> str | None:
        """Family-friendly scores compare only between records for which this is the same."""
        if self.family_friendly_score is None:
            return None
        return f"{self.family_friendly_judge}, conversations {self.family_friendly_conversations or 'of no version'}"

    def score_status(self, score: Score) -> ScoreStatus:
        return getattr(self, f"{score}_status")

    def score_cause(self, score: Score) -> str | None:
        return getattr(self, f"{score}_cause")

    def public(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json", exclude={"books"})
        return {"submission_id": self.submission_id, "status": fields["status"]} | fields


class Record(PublicRecord, frozen=True):
    books: Bookkeeping

    def but(self, **changes: Any) -> "Record":
        return self.model_copy(update=changes)

    def with_books(self, **changes: Any) -> "Record":
        return self.but(books=self.books.model_copy(update=changes))

    def ending_model_eval(self, status: ScoreStatus, cause: str) -> "Record":
        """M-Eval has no run of its own: it ends, if it has not yet, when the family-friendly run does."""
        return (
            self.but(model_eval_status=status, model_eval_cause=cause) if self.model_eval_status in UNFINISHED else self
        )

    def with_warning(self, warning: str | None) -> "Record":
        return self.but(warnings=[*self.warnings, warning]) if warning and warning not in self.warnings else self

    def with_score_status(self, score: Score, status: ScoreStatus, cause: str | None = None) -> "Record":
        return self.but(**{f"{score}_status": status, f"{score}_cause": cause})


def new_record(submission_id: str, request: SubmissionRequest, rollout: Assignment, user: str) -> Record:
    given = dict(request) | {"model_name": request.model_name or submission_id}
    return Record(
        submission_id=submission_id,
        run_id=rollout.run_id,
        developer_uid=user,
        timestamp=rollout.since,
        status_since=rollout.since,
        books=Bookkeeping(request=request, rollout=rollout),
        **given,
    )
