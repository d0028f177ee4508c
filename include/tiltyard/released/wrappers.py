"""Released functions whose work is now done under another signature."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection

from tiltyard.cli.backend import Backend
from tiltyard.cli.local_backend import LocalBackend
from tiltyard.evaluation import family_friendly
from tiltyard.judges import model_eval
from tiltyard.pipeline.deployments.deploy import Deploy, DeployProfiler
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.rollout.quantize import Quantize
from tiltyard.pipeline.scores import scoring
from tiltyard.pipeline.step import Step
from tiltyard.pipeline.transitions import fail
from tiltyard.records import submissions
from tiltyard.runtime.kubernetes.api import Manifest
from tiltyard.runtime.kubernetes.diagnosis import pod_fault, program_fault
from tiltyard.submission import projection
from tiltyard.submission.record import PublicRecord, Record
from tiltyard.submission.runs import Score
from tiltyard.submission.scores.progress import ScoreProgress
from tiltyard.submission.scores.results import Failure, Results


def pod_failure(pod: Manifest, schedule_timeout_seconds: float) -> str | None:
    return str(fault) if (fault := pod_fault(pod, schedule_timeout_seconds)) else None


def crash(pod: Manifest) -> str | None:
    return str(fault) if (fault := program_fault(pod)) else None


def abandon_rollout(db: Connection, record: Record, cause: str, actor: str) -> Record:
    stage, _, rest = cause.partition(": ")
    return fail(db, record, Failure(stage=stage, cause=rest) if rest else Failure(stage=None, cause=cause), actor)


def why_stopped(self: Job, otherwise: str = "a task was killed, or marked failed in Airflow") -> str:
    return str(self.failure(otherwise))


def succeed(job: Job, score: Score, **fields: Any) -> None:
    with job.platform.db.write() as db:
        submissions.save(db, submissions.get(db, job.submission_id).replace(**fields))
    scoring.store(job, score, Results())


def family_friendly_fields(tally: ScoreProgress, categories: list[str]) -> dict[str, Any]:
    return projection.family_friendly_fields(family_friendly.summarize(tally, categories))


def model_eval_fields(
    marks: Sequence[model_eval.Marks], failed: int, model: str, conversations_version: str
) -> dict[str, Any]:
    return projection.flat_fields(Results(model_eval=model_eval.summarize(marks, failed, model, conversations_version)))


def records(self: Backend) -> list[PublicRecord]:
    return _listed(self, self.records_json())


def leaderboard(self: Backend) -> list[PublicRecord]:
    return _listed(self, self.leaderboard_json())


def _listed(backend: Backend, documents: Iterator[str]) -> list[PublicRecord]:
    """This machine's platform gave whole records."""
    found = [PublicRecord.model_validate_json(text) for text in documents]
    return [backend.record(each.submission_id) for each in found] if isinstance(backend, LocalBackend) else found


STEPS: dict[str, type[Step]] = {step.name: step for step in (Quantize, Deploy, DeployProfiler)}


def relay_pod_log(self: Step, pod: str, lines: list[str]) -> None:
    self.job.relay_pod_log(self.name, pod, lines)


# OpenAI's fields that a server refuses, each with the value at which it does nothing.
UNSUPPORTED = {
    **{"best_of": 1, "echo": False, "logit_bias": {}, "logprobs": False, "min_tokens": 0},
    **{"response_format": {"type": "text"}, "stop_token_ids": [], "suffix": "", "tools": []},
}
