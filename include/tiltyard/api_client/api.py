"""What can be asked of a platform, with the route that answers it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

from pydantic import BaseModel

from tiltyard.api_client.session import Session, if_token_expires
from tiltyard.console.access import Me, RunStatus, Started
from tiltyard.errors import InputError, TiltyardError
from tiltyard.gateway.engagement import Engagement
from tiltyard.pipeline.alias_reports import AliasReport
from tiltyard.polling import has_ended, poll
from tiltyard.records.gateway.keys import Key, KeyRequest, NewKey
from tiltyard.records.history import LogItem
from tiltyard.records.set_aside import SetAside
from tiltyard.submission.chat import ChatAnswer, ChatRequest
from tiltyard.submission.cost import SubmissionCost
from tiltyard.submission.datasets import MAX_FILE_BYTES, Dataset, NewDataset, TrafficSample
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.request import SubmissionRequest, edit_request, parse_request
from tiltyard.submission.runs import SCORES, RunRef, paused_in_words
from tiltyard.submission.status import UNFINISHED, Status
from tiltyard.submission.votes.battle import MAX_IMPORT_BYTES, VoteKind, Winner
from tiltyard.submission.votes.learning import ExportFormat, JudgeVersion
from tiltyard.submission.votes.queue import NextBattle, QueueProgress
from tiltyard.submission.votes.study import AbTest
from tiltyard.text_files import read_bytes
from tiltyard.validation import brief, parse

if TYPE_CHECKING:
    from tiltyard.pipeline.overview.report import Overview

_QUICK_SECONDS = 60  # for what is asked again and again, where a hung connection must not end the wait


class SubmissionRun(RunRef, frozen=True):
    submission_id: str


class Api:
    def __init__(self, session: Session) -> None:
        self._session = session

    def in_airflow(self) -> Session:
        """The console inside a running Airflow, which alone can start runs."""
        return self._session

    def is_down(self) -> bool:
        """Whether it is known to be stopped. From afar that looks like an outage, which every call reports."""
        return False

    def require_running(self) -> None:
        """So that nobody waits for a platform that was stopped."""
        if self.is_down():
            raise TiltyardError("the platform was stopped before the work was done; `tiltyard up` starts it again")

    def prepare(self, request: SubmissionRequest) -> None:
        """Begin what its admission will need, if that can overlap with the platform's start."""

    def next_steps(self) -> str:
        """What to tell someone whose model has gone live."""
        return f"Open the UI:   {self._session.url}/tiltyard/"

    # Runs

    def submit(self, request: SubmissionRequest) -> SubmissionRun:
        return SubmissionRun(**self.in_airflow().post("models/submit", request.conf()))

    def resubmit(self, submission_id: str, edits: Mapping[str, Any]) -> SubmissionRun:
        # The platform decides, but edits that cannot work are refused without starting it.
        edit_request(parse_request(self._session.get(_path("requests", submission_id))), edits)
        return SubmissionRun(**self.in_airflow().post(f"{_path('models', submission_id)}/resubmit", edits))

    def start(self, route: Literal["lifecycle", "compare", "tune", "sweep"], conf: BaseModel) -> Started:
        return Started(**self.in_airflow().post(route, conf.model_dump(mode="json")))

    def run_page(self, run: RunRef) -> str:
        return f"{self.in_airflow().url}/dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}"

    def how_to_follow(self, run: RunRef) -> str:
        return f"Follow it, or mark it failed to stop it, at {self.run_page(run)}"

    def console_page(self, path: str) -> str:
        return f"{self.in_airflow().url}/tiltyard/{path}"

    def run_state(self, run: RunRef) -> RunStatus:
        path = f"dag-runs/{run.dag_id}/{quote(run.run_id, safe='')}"
        return RunStatus(**self.in_airflow().get(path, timeout=_QUICK_SECONDS))

    def run_status(self, run: RunRef) -> RunStatus:
        """Raises if the run cannot go on."""
        self.require_running()
        if (status := self.run_state(run)).is_paused:
            raise TiltyardError(f"the run is waiting, as {paused_in_words(run)}. It then goes on without this command")
        return status

    def await_run(self, run: RunRef) -> RunStatus:
        with if_token_expires(lambda: self.how_to_follow(run)):
            poll(lambda: has_ended(self.run_status(run).state))
            return self.run_status(run)

    def await_success(self, run: RunRef) -> dict[str, Any]:
        """Returns its report, if it has one."""
        if (status := self.await_run(run)).state == "failed":
            raise self.failure_of(run, status)
        return status.report or {}

    def failure_of(self, run: RunRef, status: RunStatus) -> TiltyardError:
        return TiltyardError(next(iter(status.failures.values()), f"the run failed; see {self.run_page(run)}"))

    # Records

    def record(self, submission_id: str) -> PublicRecord:
        return self.record_and_log(submission_id)[0]

    def record_and_log(self, submission_id: str, skip: int = 0) -> tuple[PublicRecord, list[LogItem]]:
        found = self._session.get(_path("models", submission_id), {"skip_logs": skip}, _QUICK_SECONDS)
        return PublicRecord(**found), [LogItem(**item) for item in found["logs"]]

    def cost(self, submission_id: str) -> SubmissionCost:
        return SubmissionCost(**self._session.get(_path("costs", submission_id)))

    def records_json(self, search: str = "", label: str = "") -> Iterator[str]:
        """Oldest first. They are left as text, as parsing thousands would take most of a list's time."""
        return self._session.lines("records", {"sort": "newest", "order": "asc", "search": search, "label": label})

    def leaderboard_json(self) -> Iterator[str]:
        return self._session.lines("records", {"has_been_live": True})

    def check(self, request: SubmissionRequest) -> dict[str, Any]:
        """The fields of an `Admissibility`."""
        return self._session.post("check", request.conf())

    def chat(self, submission_id: str, request: ChatRequest) -> ChatAnswer:
        return ChatAnswer(**self._session.post(f"{_path('models', submission_id)}/chat", request.model_dump()))

    def status(self) -> "Overview":
        from tiltyard.pipeline.overview.report import Overview  # it imports SciPy

        return Overview(**self._session.get("status"))

    def me(self) -> Me:
        return Me(**self._session.get("me", timeout=_QUICK_SECONDS))

    # Votes

    def import_votes(self, file: Path, limit_bytes: int = MAX_IMPORT_BYTES) -> dict[str, int]:
        """How many were `imported`, and how many `skipped` as they were there already."""
        return self._session.upload("battles/import", read_bytes(file, limit_bytes))

    def preferences(
        self, submission_id: str | None, kind: VoteKind | None, whole: bool, form: ExportFormat | None = None
    ) -> Iterator[dict[str, Any]]:
        filters = {"submission_id": submission_id, "kind": kind, "whole": whole, "format": form}
        return map(json.loads, self._session.lines("preferences", filters))

    def next_battle(self) -> NextBattle:
        return NextBattle(**self._session.post("queue/next", {}))

    def vote(self, battle_id: str, winner: Winner) -> None:
        self._session.post(f"battles/{battle_id}/vote", {"winner": winner})

    def skip_battle(self, battle_id: str) -> None:
        self._session.post(f"queue/{battle_id}/skip", {})

    def queues(self) -> list[QueueProgress]:
        return [QueueProgress(**each) for each in self._session.get("queue", timeout=_QUICK_SECONDS)]

    def vote_page(self) -> str:
        return self.console_page("vote")

    def ab_tests(self) -> list[AbTest]:
        return [AbTest(**test) for test in self._session.get("ab-tests")]

    def set_aside(self, whose: Mapping[str, str | None] | None, undo: bool = False) -> list[SetAside]:
        """Returns all that are then set aside."""
        route = "battles/reinstate" if undo else "battles/set-aside"
        found = self._session.post(route, whose) if whose else self._session.get(route)
        return [SetAside(**each) for each in found]

    def judge_agreement(self) -> str | None:
        return self._session.get("ratings")["judge_agreement"]

    # The learned judge

    def train_judge(self, file: Path | None) -> Started:
        if file is None:
            return Started(**self.in_airflow().post("judges/train", {}))
        content = read_bytes(file, MAX_IMPORT_BYTES)
        return Started(**self.in_airflow().upload("judges/train/import", content))

    def judges(self) -> list[JudgeVersion]:
        return [JudgeVersion(**each) for each in self._session.get("judges")]

    def use_judge(self, name: str) -> JudgeVersion:
        return JudgeVersion(**self._session.post("judges/use", {"name": name}))

    # Data sets

    def add_dataset(
        self, name: str, file: Path | None, alias: str | None, days: float | None, sample: int | None, replace: bool
    ) -> Dataset:
        if (file is None) == (alias is None):
            raise InputError("give either a file or an alias whose traffic to sample")
        asked = parse(NewDataset, {"name": name, "replace": replace})  # it becomes part of the address
        if file is None:
            sampled = parse(TrafficSample, dict(asked) | {"alias": alias, "days": days, "sample": sample})
            return Dataset(**self._session.post("datasets/sample", dict(sampled)))
        if (days, sample) != (None, None):
            raise InputError("days and sample are for traffic; a file is taken whole")
        route = f"datasets/import?name={asked.name}&replace={asked.replace}"
        return Dataset(**self._session.upload(route, read_bytes(file, MAX_FILE_BYTES)))

    def datasets(self) -> list[Dataset]:
        return [Dataset(**each) for each in self._session.get("datasets")]

    def remove_dataset(self, name: str) -> Dataset:
        checked = parse(NewDataset, {"name": name})
        return Dataset(**self._session.post(f"datasets/{checked.name}/remove", {}))

    # The gateway

    def create_key(self, name: str, **limits: Any) -> NewKey:
        """`limits` are the fields of `KeyLimits`, here and in `update_key`."""
        given = {field: value for field, value in limits.items() if value is not None}
        return NewKey(**self._session.post("keys", {"name": name} | given))

    def update_key(self, name: str, **limits: Any) -> Key:
        return Key(**self._session.post(f"{_key_path(name)}/limit", limits))

    def list_keys(self) -> list[Key]:
        return [Key(**key) for key in self._session.get("keys")]

    def revoke_key(self, name: str) -> Key:
        return Key(**self._session.post(f"{_key_path(name)}/revoke", {}))

    def aliases(self) -> dict[str, AliasReport]:
        return {each["alias"]: AliasReport(**each) for each in self._session.get("aliases")}

    def engagement(self, submission_id: str) -> Engagement:
        return Engagement(**self._session.get(_path("engagement", submission_id)))

    def completions(self, submission_id: str | None, alias: str | None, stopped: bool) -> Iterator[dict[str, Any]]:
        filters = {"submission_id": submission_id, "alias": alias, "stopped": stopped}
        return map(json.loads, self._session.lines("completions", filters))

    def forget(self, user: str) -> int:
        return self._session.post("forget", {"user": user})["forgotten"]


def is_settled(record: PublicRecord, with_scores: bool) -> bool:
    """Whether there is nothing more to wait for."""
    is_scoring = with_scores and any(record.score_status(score) in UNFINISHED for score in SCORES)
    return record.status is not Status.PENDING and not is_scoring


def _key_path(name: str) -> str:
    return f"keys/{parse(KeyRequest, {'name': name}).name}"


def _path(below: str, submission_id: str) -> str:
    # The server decodes an escaped slash, so `show ID/teardown` would reach another route.
    if "/" in submission_id or not submission_id.strip(".") or not submission_id.isprintable():
        raise InputError(f"there is no submission {brief(submission_id)}")
    return f"{below}/{quote(submission_id, safe='')}"
