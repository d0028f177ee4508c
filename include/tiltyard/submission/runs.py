"""The DAG runs that work on submissions."""

import secrets
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field

from tiltyard.submission.names import digest

SYSTEM_USER = "system"
ERROR_XCOM = "error"  # a task that fails leaves its cause under this key
WATCHER_TASK = "fail_the_run"  # it fails when another has, and has no cause of its own
UP_SINCE_VARIABLE = "_TILTYARD_UP_SINCE"  # when the local platform was started, in seconds since 1970
SCORES = ("profiling", "family_friendly")  # the kinds that have a DAG of their own, which going live starts


def dag_id(name: str) -> str:
    return f"tiltyard_{name}"


def now() -> datetime:
    return datetime.now(UTC)


class RunRef(BaseModel, frozen=True):
    dag_id: str
    run_id: str

    @property
    def key(self) -> str:
        """Stands for the run in names and labels, since a run id can hold anything."""
        return digest(self.dag_id, self.run_id)


class Run(RunRef, frozen=True):
    user: str = SYSTEM_USER
    conf: dict[str, Any] = {}
    due_at: datetime | None = None  # tells it from a deleted run that had its id


class Assignment(RunRef, frozen=True):
    """The run that a record is waiting on."""

    since: datetime = Field(default_factory=now)

    @classmethod
    def to(cls, run: RunRef) -> "Assignment":
        return cls(dag_id=run.dag_id, run_id=run.run_id)


class Failure(BaseModel, frozen=True):
    stage: str | None
    cause: str

    def __str__(self) -> str:
        return f"{self.stage}: {self.cause}" if self.stage else self.cause


def score_run_id(submission_id: str, occasion: str) -> str:
    """Stored before the trigger, so that a second trigger is harmless, and random, so that nobody takes it first."""
    return f"{submission_id}__{occasion}_{secrets.token_hex(4)}"


def paused_in_words(run: RunRef) -> str:
    return f"the DAG {run.dag_id} is paused; an operator can unpause it in Airflow"
