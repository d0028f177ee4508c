"""What the console needs from the Airflow that it runs in."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import BaseModel
from starlette.requests import Request

from tiltyard.submission.runs import RunRef


@dataclass(frozen=True)
class Caller:
    name: str
    token: str = field(repr=False)
    may_read: bool
    may_submit: bool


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
