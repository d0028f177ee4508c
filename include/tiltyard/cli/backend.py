"""What the commands ask of a platform, whether it is this machine's or a team's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tiltyard.settings import load_settings

if TYPE_CHECKING:
    from tiltyard.cli.gateway_admin import GatewayAdmin
    from tiltyard.cli.runs import Runs, SubmissionRun
    from tiltyard.records.history import LogItem
    from tiltyard.records.set_aside import SetAside, Whose
    from tiltyard.submission.chat import ChatAnswer, ChatRequest
    from tiltyard.submission.record import PublicRecord
    from tiltyard.submission.request import SubmissionRequest
    from tiltyard.submission.status import Action
    from tiltyard.submission.votes.ab_test import AbTest
    from tiltyard.submission.votes.battle import VoteKind


class Backend(Protocol):
    def runs(self) -> Runs:
        """The way to start runs. A local platform is started for it."""

    def prepare(self, request: SubmissionRequest) -> None:
        """Begin what its admission will need, if that can overlap with the platform's start."""

    def resubmit(self, submission_id: str, edits: Mapping[str, Any]) -> SubmissionRun: ...

    def act(self, submission_id: str, action: Action) -> SubmissionRun: ...

    def require_running(self) -> None:
        """Raise if the platform is known to have been stopped, so that nobody waits for it."""

    def record(self, submission_id: str) -> PublicRecord: ...

    def record_and_log(self, submission_id: str, skip: int = 0) -> tuple[PublicRecord, list[LogItem]]: ...

    def records_json(self, search: str = "", label: str = "") -> Iterator[str]:
        """Oldest first."""

    def leaderboard_json(self) -> Iterator[str]: ...

    def check(self, request: SubmissionRequest) -> Mapping[str, Any]:
        """The fields of an `Admissibility`."""

    def chat(self, submission_id: str, request: ChatRequest) -> ChatAnswer: ...

    def import_votes(self, file: Path) -> tuple[int, int]:
        """How many were new, and how many were there already."""

    def preferences(
        self, submission_id: str | None, kind: VoteKind | None, whole: bool
    ) -> Iterator[dict[str, Any]]: ...

    def ab_tests(self) -> list[AbTest]: ...

    def set_aside(self, whose: Whose | None, undo: bool = False) -> list[SetAside]:
        """Returns all that are then set aside."""

    def judge_agreement(self) -> str | None: ...

    def gateway(self) -> GatewayAdmin: ...

    def token(self) -> str: ...

    def next_steps(self) -> str:
        """What to tell someone whose model has gone live."""


def connect() -> Backend:
    settings = load_settings()
    if settings.url:
        from tiltyard.cli.console_api import ConsoleApi
        from tiltyard.cli.remote_backend import RemoteBackend

        return RemoteBackend(ConsoleApi.from_settings(settings))

    from tiltyard.cli.local_backend import LocalBackend

    return LocalBackend(settings)
