"""The DAG runs that work on submissions."""

import re
import secrets
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field

from tiltyard.submission.names import digest

SYSTEM_USER = "system"
DAG_HEADER = "X-Tiltyard-Dag"  # names the team's DAG that makes a request
_NAME_CHARACTERS, _LONGEST_NAME = "A-Za-z0-9_.-", 200  # what fits in a run id
DAG_NAME = f"[{_NAME_CHARACTERS}]{{1,{_LONGEST_NAME}}}"
ERROR_XCOM = "error"  # a task that fails leaves its cause under this key
WATCHER_TASK = "fail_the_run"  # it fails when another has, and has no cause of its own
UP_SINCE_VARIABLE = "_TILTYARD_UP_SINCE"  # when the local platform was started, in seconds since 1970
SCORES = ("profiling", "family_friendly")  # the kinds that have a DAG of their own, which going live starts


def dag_id(name: str) -> str:
    return f"tiltyard_{name}"


def as_dag_name(team_dag_id: str) -> str:
    """Airflow allows longer ids than `DAG_NAME` does, and other alphabets."""
    return re.sub(f"[^{_NAME_CHARACTERS}]", "-", team_dag_id)[:_LONGEST_NAME]


def dag_user(name: str) -> str:
    """The user of a team's DAG when no person has triggered it."""
    return f"dag:{name}"


def is_scheduler(user: str) -> bool:
    """These names have an operator's rights, so no login may have one."""
    return user == SYSTEM_USER or user.startswith(dag_user(""))


def run_id_for(team_dag: str | None, unique: str) -> str:
    """The id carries the DAG's name, as a run's user is Airflow's to set and its conf is the request alone."""
    return f"dag__{team_dag}__{unique}" if team_dag else f"api__{unique}"


def starting_dag(run_id: str) -> str | None:
    """As a user's name, the team's DAG that started the run."""
    return dag_user(found[1]) if (found := re.fullmatch(rf"dag__({DAG_NAME})__\w+", run_id)) else None


def credited(run_id: str, user: str) -> str:
    """Anyone can choose a run's id, so the user is named beside the DAG."""
    return user if (dag := starting_dag(run_id)) in (None, user) else f"{dag} for {user}"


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
    user: str = SYSTEM_USER  # whose rights apply
    conf: dict[str, Any] = {}
    due_at: datetime | None = None  # tells it from a deleted run that had its id

    @property
    def actor(self) -> str:
        """Whom the history names."""
        return credited(self.run_id, self.user)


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
