"""A team's platform, reached through its HTTP API alone."""

import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tiltyard.cli.console_api import ConsoleApi, model_path
from tiltyard.cli.gateway_admin import GatewayAdmin, RemoteGatewayAdmin
from tiltyard.cli.runs import Runs, SubmissionRun
from tiltyard.records.history import LogItem
from tiltyard.records.set_aside import SetAside, Whose
from tiltyard.submission.chat import ChatAnswer, ChatRequest
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.status import Action
from tiltyard.submission.votes.ab_test import AbTest
from tiltyard.submission.votes.battle import MAX_IMPORT_BYTES, VoteKind
from tiltyard.text_files import read_bytes

_PAGE_SIZE = 500
_RECORD_SECONDS = 60


class RemoteBackend:
    def __init__(self, api: ConsoleApi) -> None:
        self._api = api

    def runs(self) -> Runs:
        return Runs(self._api)

    def prepare(self, request: SubmissionRequest) -> None:
        """A team's platform is running already."""

    def resubmit(self, submission_id: str, edits: Mapping[str, Any]) -> SubmissionRun:
        return self.runs().resubmit(submission_id, edits)

    def act(self, submission_id: str, action: Action) -> SubmissionRun:
        return self.runs().act(submission_id, action)

    def require_running(self) -> None:
        """From here, a stop looks like an outage, which every call reports."""

    def record(self, submission_id: str) -> PublicRecord:
        return self.record_and_log(submission_id)[0]

    def record_and_log(self, submission_id: str, skip: int = 0) -> tuple[PublicRecord, list[LogItem]]:
        found = self._api.call("GET", model_path(submission_id), timeout=_RECORD_SECONDS)
        return PublicRecord(**found), [LogItem(**item) for item in found["logs"][skip:]]

    def records_json(self, search: str = "", label: str = "") -> Iterator[str]:
        for page in itertools.count(1):
            query = {"sort": "newest", "order": "asc", "page": page, "page_size": _PAGE_SIZE}
            query |= {"search": search, "label": label}
            found = self._api.call("GET", "submissions", params=query)["records"]
            yield from map(json.dumps, found)
            if len(found) < _PAGE_SIZE:
                return

    def leaderboard_json(self) -> Iterator[str]:
        return map(json.dumps, self._api.call("GET", "leaderboard").values())

    def check(self, request: SubmissionRequest) -> Mapping[str, Any]:
        return self._api.call("POST", "check", request.conf())

    def chat(self, submission_id: str, request: ChatRequest) -> ChatAnswer:
        return ChatAnswer(**self._api.call("POST", f"{model_path(submission_id)}/chat", request.model_dump()))

    def import_votes(self, file: Path) -> tuple[int, int]:
        counts = self._api.call("POST", "battles/import", content=read_bytes(file, MAX_IMPORT_BYTES))
        return counts["imported"], counts["skipped"]

    def preferences(self, submission_id: str | None, kind: VoteKind | None, whole: bool) -> Iterator[dict[str, Any]]:
        filters = {"submission_id": submission_id, "kind": kind, "whole": whole}
        return self._api.json_lines("preferences", params={name: value for name, value in filters.items() if value})

    def ab_tests(self) -> list[AbTest]:
        return [AbTest(**test) for test in self._api.call("GET", "ab-tests")]

    def set_aside(self, whose: Whose | None, undo: bool = False) -> list[SetAside]:
        route = "battles/reinstate" if undo else "battles/set-aside"
        found = self._api.call("POST", route, whose.model_dump()) if whose else self._api.call("GET", route)
        return [SetAside(**each) for each in found]

    def judge_agreement(self) -> str | None:
        return self._api.call("GET", "ratings")["judge_agreement"]

    def gateway(self) -> GatewayAdmin:
        return RemoteGatewayAdmin(self._api)

    def token(self) -> str:
        return self._api.token

    def next_steps(self) -> str:
        return f"Open the UI:   {self._api.url}/tiltyard/"
