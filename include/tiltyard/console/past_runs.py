"""What the pages need from Airflow beyond the API's needs: a DAG's latest runs."""

from datetime import datetime
from typing import Any, Protocol

from pydantic import BaseModel
from starlette.requests import Request

from tiltyard.console.access import Airflow
from tiltyard.submission.runs import RunRef, credited, starting_dag


class PastRun(RunRef, frozen=True):
    state: str  # queued, running, success, failed or skipped
    due_at: datetime
    ended_at: datetime | None = None
    user: str | None = None  # null unless a person triggered it
    conf: dict[str, Any] = {}
    tasks: dict[str, str] = {}  # the state of each that is under way

    @property
    def started_by(self) -> str | None:
        return credited(self.run_id, self.user) if self.user else starting_dag(self.run_id)


class PastRuns(BaseModel, frozen=True):
    is_paused: bool
    runs: list[PastRun]  # newest first


class AirflowWithRuns(Airflow, Protocol):
    async def latest_runs(self, request: Request, dag_id: str, limit: int) -> PastRuns: ...
