"""Starting DAG runs and asking how they went. On any platform, this goes through the API."""

from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import quote

from pydantic import BaseModel

from tiltyard.cli.console_api import ConsoleApi, model_path
from tiltyard.console.access import RunStatus
from tiltyard.submission.confs import LifecycleConf
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.runs import RunRef
from tiltyard.submission.status import Action

_STATUS_SECONDS = 60


class SubmissionRun(RunRef, frozen=True):
    submission_id: str


class StartedRun(RunRef, frozen=True):
    note: str | None = None  # what to know at the start


class Runs:
    def __init__(self, api: ConsoleApi) -> None:
        self._api = api

    def submit(self, request: SubmissionRequest) -> SubmissionRun:
        return SubmissionRun(**self._api.call("POST", "models/submit", request.conf()))

    def resubmit(self, submission_id: str, edits: Mapping[str, Any]) -> SubmissionRun:
        return SubmissionRun(**self._api.call("POST", f"{model_path(submission_id)}/resubmit", edits))

    def act(self, submission_id: str, action: Action) -> SubmissionRun:
        return SubmissionRun(**self._api.call("POST", f"{model_path(submission_id)}/actions/{action}"))

    def lifecycle(self, conf: LifecycleConf) -> SubmissionRun:
        return SubmissionRun(**self._api.call("POST", "lifecycle", conf.model_dump(mode="json")))

    def start(self, route: Literal["lifecycle", "compare", "tune"], conf: BaseModel) -> StartedRun:
        return StartedRun(**self._api.call("POST", route, conf.model_dump(mode="json")))

    def sweep(self, dry_run: bool) -> RunRef:
        return RunRef(**self._api.call("POST", "sweep", {"dry_run": dry_run}))

    def status(self, run: RunRef) -> RunStatus:
        path = f"dag-runs/{run.dag_id}/{quote(run.run_id, safe='')}"
        return RunStatus(**self._api.call("GET", path, timeout=_STATUS_SECONDS))

    def cause_of_failure(self, run: RunRef) -> str:
        return next(iter(self.status(run).failures.values()), f"the run failed; see {self.page(run)}")

    def page(self, run: RunRef) -> str:
        return f"{self._api.url}/dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}"
