"""The record: everything that is known about one submission. What was not measured is null."""

from collections.abc import Iterable
from datetime import date, datetime
from itertools import zip_longest
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, computed_field

from tiltyard.submission.defaults import Defaults, layered, provider_options, with_defaults
from tiltyard.submission.deployment import Deployment, Serving, Stay, replica_shortage, stays_after_move, variant_path
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.kinds import Blend, Hosted, SubmissionKind, kind_of
from tiltyard.submission.names import size_label
from tiltyard.submission.plan import Plan
from tiltyard.submission.provider import ProviderUsage
from tiltyard.submission.request import Quantization, SubmissionRequest, SubmissionType, parse_request
from tiltyard.submission.runs import SCORES, Assignment, RunRef, dag_id, now
from tiltyard.submission.scores.measurements import Fidelity, StressRound
from tiltyard.submission.scores.results import JUDGED
from tiltyard.submission.scores.score import Score, ScoreFields, flat_fields
from tiltyard.submission.status import LIVE, UNFINISHED, ScoreStatus, Status
from tiltyard.submission.templates import Formatter
from tiltyard.submission.votes.feedback import FeedbackTotals
from tiltyard.submission.votes.standing import Standing
from tiltyard.submission.wait import Wait


class InternalState(BaseModel, frozen=True):
    """What the tasks need to remember. It is stored with the record and left out of what users see."""

    request: SubmissionRequest  # with its defaults filled in
    asked: dict[str, Any] = {}  # the fields that the submitter set
    defaults: dict[str, Any] = {}  # the platform's at the time, and from admission on the repo's too
    rollout: Assignment  # the run that took the record live, or is doing so
    plan: Plan | None = None
    wait: Wait | None = None
    stays: list[Stay] = []
    holds_all_members: bool = False  # whether this blend keeps other submitters' models live too
    is_scaled_by_operator: bool = False  # and not by its submitter


class PublicRecord(ScoreFields, FeedbackTotals, Standing, frozen=True):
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
    provider: str | None = None
    provider_model: str | None = None
    provider_options: dict[str, Any] | None = None  # what each chat sends it. The other sampling values are its own
    provider_usage: ProviderUsage | None = None
    quantization: Quantization = "auto"
    gpu_pool: str | None = None
    dedicated: bool = False
    min_replicas: int = 1
    max_replicas: int = 1
    idle_minutes: float = 15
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
    serving: Serving | None = None  # as it was last seen. Null unless it is live
    replicas: int | None = None  # that hold room
    ready_replicas: int | None = None
    wanted_replicas: int | None = None
    replica_shortage: str | None = None
    endpoint: str | None = None
    deployed_at: datetime | None = None
    stress_rounds: list[StressRound] = []
    stress_neighbours: list[str] | None = None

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
        return (self.model_repo or self.provider_model or "")[:24]

    @computed_field
    @property
    def model_size(self) -> str | None:
        return None if self.model_num_parameters is None else size_label(self.model_num_parameters)

    @computed_field
    @property
    def language_model(self) -> str:
        return str(self.kind) if self.provider else self.model_repo or ",".join(self.submissions)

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
    def kind(self) -> SubmissionKind:
        return kind_of(self)

    @property
    def is_blend(self) -> bool:
        return isinstance(self.kind, Blend)

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def status_in_words(self) -> str:
        """With the end of a submitter's protection."""
        return f"{self.status} until {self.protected_until:%Y-%m-%d %H:%M} UTC" if self.protected_until else self.status

    @property
    def may_sleep(self) -> bool:
        """A neighbour may still keep its deployment awake."""
        return self.min_replicas == 0

    @property
    def is_greedy(self) -> bool:
        """Whether it always gives a conversation the same reply."""
        return not self.is_blend and self.generation_params.temperature == 0

    @property
    def label_lines(self) -> str:
        """For searching: each `name=value` between line breaks."""
        return "".join(f"\n{name}={value}" for name, value in self.labels.items()) + "\n"

    def public(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json", exclude={"internal", "scores"})
        return {"submission_id": self.submission_id, "status": fields["status"]} | fields


class Record(PublicRecord, frozen=True):
    internal: InternalState
    scores: dict[str, Score]  # by kind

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
        """With the scores that decisions go by."""
        repeated = [kind for kind, score in self.scores.items() if score.submitters_result]
        return self.with_scores(repeated, submitters_result=None) if repeated else self

    def is_scored_by(self, run: RunRef) -> bool:
        return any(score.run and score.run.key == run.key for score in self.scores.values())

    def unfinished_scores(self, dag: str | None = None) -> list[str]:
        """Their kinds: all, or those that this DAG makes."""
        return [
            kind
            for kind, score in self.scores.items()
            if score.status in UNFINISHED and dag in (None, score.run.dag_id if score.run else dag_id(kind))
        ]

    def replace(self, **changes: Any) -> "Record":
        return self.model_copy(update=changes)

    def with_internal(self, **changes: Any) -> "Record":
        return self.replace(internal=self.internal.model_copy(update=changes))

    def with_request(self, request: SubmissionRequest) -> "Record":
        """With this request's sampling and prompt."""
        served = ("generation_params", "system_prompt", "formatter", "chat_template_kwargs", "reward_formatter")
        return self.replace(**{name: getattr(request, name) for name in served}).with_internal(request=request)

    def with_scores(self, kinds: Iterable[str], **changes: Any) -> "Record":
        """The only way to change a score, as its flat fields are not stored."""
        scores = self.scores | {kind: self.scores.get(kind, Score()).model_copy(update=changes) for kind in kinds}
        rest = {name: getattr(self, name) for name in Record.model_fields.keys() - ScoreFields.model_fields.keys()}
        return Record(**flat_fields(scores) | rest | {"scores": scores})

    def with_score(self, kind: str, **changes: Any) -> "Record":
        return self.with_scores([kind], **changes)

    def with_result(self, kind: str, result: BaseModel, *, is_impartial: bool = True) -> "Record":
        found = result.model_dump(mode="json")
        results = {"result": found, "submitters_result": None} if is_impartial else {"submitters_result": found}
        return self.with_score(kind, status=ScoreStatus.SUCCESS, cause=None, retries=0, progress=None, **results)

    def with_deployment(self, deployment: Deployment | None) -> "Record":
        row = [getattr(deployment, name) for name in DEPLOYMENT_COLUMNS] if deployment else []
        shown = deployment_fields(self.submission_id, self.is_live, *row)
        stays = stays_after_move(self.internal.stays, shown["deployment_id"], now())
        return self.with_internal(stays=stays).replace(**shown)

    def with_wait(self, wait: Wait | None) -> "Record":
        return self.replace(waiting=str(wait) if wait else None).with_internal(wait=wait)

    def with_warning(self, warning: str | None) -> "Record":
        return self.replace(warnings=[*self.warnings, warning]) if warning and warning not in self.warnings else self


DEPLOYMENT_COLUMNS = ("deployment_id", "endpoint", "serving", "replicas", "ready_replicas", "wanted_replicas")


def deployment_fields(submission_id: str, is_live: bool, *row: Any) -> dict[str, Any]:
    """What a record shows of the `DEPLOYMENT_COLUMNS` of its deployment, if it has one."""
    shown = dict(zip_longest(DEPLOYMENT_COLUMNS, row))
    return shown | {
        "endpoint": shown["endpoint"] and shown["endpoint"] + variant_path(submission_id),
        "serving": shown["serving"] if is_live else None,
        "replica_shortage": replica_shortage(shown["wanted_replicas"] or 0, shown["replicas"] or 0),
    }


def new_record(
    submission_id: str, request: SubmissionRequest, rollout: Assignment, user: str, defaults: Defaults | None = None
) -> Record:
    asked, defaults = request.conf(), dict(defaults or {})
    request = with_defaults(request, defaults)
    given = dict(request) | {"model_name": request.model_name or submission_id}
    if isinstance(request.kind, Hosted):
        params = GenerationParams(**{"top_k": 0, "stopping_words": []} | request.conf().get("generation_params", {}))
        given |= {"provider_options": provider_options(request), "generation_params": params}
    record = Record(
        submission_id=submission_id,
        run_id=rollout.run_id,
        developer_uid=user,
        timestamp=rollout.since,
        status_since=rollout.since,
        internal=InternalState(request=request, asked=asked, defaults=defaults, rollout=rollout),
        scores={},
        **given,
    )
    return record.with_scores([*SCORES, *JUDGED])
