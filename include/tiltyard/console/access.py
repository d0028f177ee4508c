"""What the console needs from the Airflow that it runs in."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import BaseModel, Field
from starlette.requests import Request

from tiltyard.submission.runs import RunRef


@dataclass(frozen=True)
class Caller:
    name: str
    token: str = field(repr=False)
    may_read: bool
    may_submit: bool
    owns_machine: bool = False  # a command that runs the API in its own process, and so could open the records itself


class Me(BaseModel):
    name: str
    may_submit: bool
    is_operator: bool


class Started(RunRef, frozen=True):
    submission_id: str | None = None
    note: str | None = Field(None, exclude_if=lambda note: note is None, description="What to know at the start.")


class RunStatus(BaseModel, frozen=True):
    state: str  # queued, running, success or failed
    is_paused: bool = False  # its DAG, so that it cannot go on
    failures: dict[str, str] = {}  # the cause of each failed task
    report: dict[str, Any] | None = None  # of a finished sweep, comparison or tuning


class Airflow(Protocol):
    async def identify(self, token: str) -> Caller | None:
        """None when the token is not valid."""

    async def trigger(self, request: Request, run: RunRef, conf: dict[str, Any]) -> None:
        """Start the run as the request's caller, unless its DAG is paused."""

    async def run_status(self, request: Request, run: RunRef) -> RunStatus: ...
