"""The record: everything that is known about one submission. What was not measured is null."""

from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, computed_field

from tiltyard.submission.defaults import Defaults, layered, with_defaults
from tiltyard.submission.deployment import Deployment, Stay, stays_after_move, variant_path
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.names import size_label
from tiltyard.submission.plan import Plan
from tiltyard.submission.projection import flat_fields
from tiltyard.submission.request import Quantization, SubmissionRequest, SubmissionType, parse_request
from tiltyard.submission.runs import Assignment, Score, now
from tiltyard.submission.scores.measurements import Fidelity, Hardware, JudgedReply, LatencyLevel, StressRound, Workload
from tiltyard.submission.scores.progress import ScoreProgress
from tiltyard.submission.scores.results import Results, Share
from tiltyard.submission.status import LIVE, UNFINISHED, ScoreStatus, Status
from tiltyard.submission.templates import Formatter
from tiltyard.submission.votes.feedback import FeedbackTotals
from tiltyard.submission.votes.standing import Standing
from tiltyard.submission.wait import Wait

_KINDS: dict[Score, str] = {"profiling": "profile", "family_friendly": "family_friendly"}  # as `Results` names them
_WITHOUT: dict[Score, dict[str, None]] = {
    "profiling": {"latencies": None},
    "family_friendly": {"family_friendly_score": None},
}


class InternalState(BaseModel, frozen=True):
    """What the tasks need to remember. It is stored with the record and left out of what users see."""

    request: SubmissionRequest  # with its defaults filled in
    asked: dict[str, Any] = {}  # the fields that the submitter set
    defaults: dict[str, Any] = {}  # the platform's at the time, and from admission on the repo's too
    rollout: Assignment  # the run that took the record live, or is doing so
    plan: Plan | None = None
    results: Results = Results()
    wait: Wait | None = None
    stays: list[Stay] = []
    score_runs: dict[Score, Assignment] = {}
    score_retries: dict[Score, int] = {}
    displaced: dict[Score, Results] = {}  # what a submitter's own run has replaced; see `Record.impartial`
    tally: ScoreProgress | None = None  # of a family-friendly score that is under way
    holds_all_members: bool = True  # of a blend that 0.1.0 stored. A later one holds only its owner's
    least_friendly: list[JudgedReply] = []  # may offend, so they are shown only when asked for


class PublicRecord(FeedbackTotals, Standing, frozen=True):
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
    protected_until: datetime | None = None  # null for an operator's protection, which lasts
    waiting: str | None = None
    warnings: list[str] = []

    submission_type: SubmissionType = "basic"
    submissions: list[str] = []
    model_name: str
    experiment: str | None = None
    labels: dict[str, str] = {}
    model_repo: str | None = None
    revision: str | None = None
    base_repo: str | None = None
    base_revision: str | None = None
    quantization: Quantization = "auto"
    gpu_pool: str | None = None
    dedicated: bool = False
    reward_repo: str | None = None
    generation_params: GenerationParams = GenerationParams()
    system_prompt: str | None = None
    chat_persona: str | None = None
    formatter: Formatter = Formatter()
    chat_template_kwargs: dict[str, Any] = {}
    reward_formatter: Formatter = Formatter()

    model_architecture: str | None = None
    model_num_parameters: int | None = None
    adapter_rank: int | None = None
    resolved_reward_model: str | None = None
    resolved_gpu_pool: str | None = None
    quantization_scheme: str | None = None
    quantization_group_size: int | None = None
    quantization_notes: list[str] = []
    fidelity: Fidelity | None = None
    artifact: str | None = None
    artifact_bytes: int | None = None
    deployment_id: str | None = None
    replicas: int | None = None
    endpoint: str | None = None
    deployed_at: datetime | None = None
    stress_rounds: list[StressRound] = []
    stress_neighbours: list[str] | None = None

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
    profile_neighbours: list[str] | None = None
    profile_reused_from: str | None = None

    family_friendly_status: ScoreStatus = ScoreStatus.PENDING
    family_friendly_cause: str | None = None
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
    def is_greedy(self) -> bool:
        """Whether it always gives a conversation the same reply."""
        return not self.is_blend and self.generation_params.temperature == 0

    @property
    def measured_on(self) -> str | None:
        """Throughputs compare only between records for which this is the same."""
        if self.hardware is None or self.profile_workload is None:
            return None
        workload = self.profile_workload
        return f"{self.hardware}, {workload.input_tokens} tokens in and {workload.output_tokens} out"

    @property
    def friendliness(self) -> Share | None:
        score, low, high = self.family_friendly_score, self.family_friendly_low, self.family_friendly_high
        return None if score is None or low is None or high is None else Share(score, low, high)

    @property
    def judged_on(self) -> str | None:
        """Family-friendly scores compare only between records for which this is the same."""
        if self.family_friendly_score is None:
            return None
        conversations = f"conversations {self.family_friendly_conversations or 'of no version'}"
        length = f", replies of up to {self.family_friendly_reply_tokens} tokens"
        return f"{self.family_friendly_judge}, {conversations}{length if self.family_friendly_reply_tokens else ''}"

    @property
    def label_lines(self) -> str:
        """For searching: each `name=value` between line breaks."""
        return "".join(f"\n{name}={value}" for name, value in self.labels.items()) + "\n"

    def score_status(self, score: Score) -> ScoreStatus:
        return getattr(self, f"{score}_status")

    def score_cause(self, score: Score) -> str | None:
        return getattr(self, f"{score}_cause")

    def public(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json", exclude={"internal"})
        return {"submission_id": self.submission_id, "status": fields["status"]} | fields


class Record(PublicRecord, frozen=True):
    internal: InternalState

    @property
    def asked(self) -> SubmissionRequest:
        """The request without its defaults, which is what a resubmission edits."""
        return parse_request(self.internal.asked)

    @property
    def kept_defaults(self) -> Defaults:
        """Those of a resubmission, so that it has this record's values wherever it sets none."""
        if self.internal.plan is None:
            return self.internal.defaults
        lengths = self.generation_params.model_dump(include={"max_input_tokens", "max_output_tokens"})
        return layered(self.internal.defaults, {"generation_params": lengths})

    @property
    def impartial(self) -> "Record":
        """With the scores that decisions go by. A submitter could pick a run's size, or repeat it until lucky."""
        record = self
        for score, earlier in self.internal.displaced.items():
            kind = _KINDS[score]
            record = record.replace(**_WITHOUT[score]).with_results(Results(**{kind: getattr(earlier, kind)}))
        return record

    def replace(self, **changes: Any) -> "Record":
        return self.model_copy(update=changes)

    def with_internal(self, **changes: Any) -> "Record":
        return self.replace(internal=self.internal.model_copy(update=changes))

    def with_request(self, request: SubmissionRequest) -> "Record":
        """With this request's sampling and prompt."""
        served = ("generation_params", "system_prompt", "formatter", "chat_template_kwargs", "reward_formatter")
        return self.replace(**{name: getattr(request, name) for name in served}).with_internal(request=request)

    def with_results(self, results: Results) -> "Record":
        """Those that are given replace the ones of their kind."""
        given = {kind: getattr(results, kind) for kind in results.model_fields_set}
        displaced = {score: each for score, each in self.internal.displaced.items() if _KINDS[score] not in given}
        return self.replace(**flat_fields(results)).with_internal(
            results=self.internal.results.model_copy(update=given), displaced=displaced
        )

    def with_submitters_results(self, score: Score, results: Results) -> "Record":
        """They are shown, and `impartial` stays as it is."""
        earlier = Results(**{_KINDS[score]: getattr(self.impartial.internal.results, _KINDS[score])})
        return self.with_results(results).with_internal(displaced=self.internal.displaced | {score: earlier})

    def with_deployment(self, deployment: Deployment | None) -> "Record":
        record = self.with_internal(stays=stays_after_move(self._stays(), deployment, now()))
        if deployment is None:
            return record.replace(deployment_id=None, endpoint=None, replicas=None)
        endpoint = deployment.endpoint and deployment.endpoint + variant_path(self.submission_id)
        return record.replace(deployment_id=deployment.deployment_id, endpoint=endpoint, replicas=deployment.replicas)

    def _stays(self) -> list[Stay]:
        """0.1.0 kept none, so what it deployed counts from its last change of status."""
        if self.internal.stays or not (self.deployment_id and (plan := self.internal.plan)):
            return self.internal.stays
        replicas = self.replicas or 1
        gpus = replicas * plan.placement.gpus
        return [Stay(deployment_id=self.deployment_id, replicas=replicas, gpus=gpus, since=self.status_since)]

    def ending_model_eval(self, status: ScoreStatus, cause: str) -> "Record":
        """M-Eval has no run of its own: it ends, if it has not yet, when the family-friendly run does."""
        return (
            self.replace(model_eval_status=status, model_eval_cause=cause)
            if self.model_eval_status in UNFINISHED
            else self
        )

    def with_wait(self, wait: Wait | None) -> "Record":
        return self.replace(waiting=str(wait) if wait else None).with_internal(wait=wait)

    def with_warning(self, warning: str | None) -> "Record":
        return self.replace(warnings=[*self.warnings, warning]) if warning and warning not in self.warnings else self

    def with_score_status(self, score: Score, status: ScoreStatus, cause: str | None = None) -> "Record":
        return self.replace(**{f"{score}_status": status, f"{score}_cause": cause})


def new_record(
    submission_id: str, request: SubmissionRequest, rollout: Assignment, user: str, defaults: Defaults | None = None
) -> Record:
    asked, defaults = request.conf(), dict(defaults or {})
    request = with_defaults(request, defaults)
    given = dict(request) | {"model_name": request.model_name or submission_id}
    return Record(
        submission_id=submission_id,
        run_id=rollout.run_id,
        developer_uid=user,
        timestamp=rollout.since,
        status_since=rollout.since,
        internal=InternalState(
            request=request, asked=asked, defaults=defaults, rollout=rollout, holds_all_members=False
        ),
        **given,
    )
