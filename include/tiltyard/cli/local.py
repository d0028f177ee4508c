"""This machine's platform. Its records are read directly, so that reading works while it is down.

A method imports what only it needs, as the hub client and SciPy are slow to import.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.pipeline.platform import Platform
from tiltyard.records import history, listing, submissions
from tiltyard.records.history import LogItem
from tiltyard.settings import Settings, load_settings
from tiltyard.submission.ab_test import AbTest
from tiltyard.submission.actions import route
from tiltyard.submission.battle import VoteKind
from tiltyard.submission.chat import ChatAnswer, ChatRequest
from tiltyard.submission.record import PublicRecord, Record
from tiltyard.submission.request import SubmissionRequest, edit_request
from tiltyard.submission.status import Action

if TYPE_CHECKING:
    from tiltyard.cli.console_api import ConsoleApi
    from tiltyard.cli.launcher import Launcher
    from tiltyard.cli.runs import Runs, SubmissionRun


def local_platform(command: str) -> Platform:
    """For a command that cannot work on a team's platform."""
    if (settings := load_settings()).url:
        raise InputError(
            f"`tiltyard {command}` works on this machine's platform, but TILTYARD_URL (or `url` in tiltyard.toml) "
            "names another; unset it first"
        )
    return LocalBackend(settings).platform


@contextmanager
def connection_credentials(platform: Platform) -> Iterator[None]:
    """Use the Connections of the home's own Airflow if there is one, or else of the one that this shell is in."""
    from tiltyard.cli.airflow_home import AirflowHome
    from tiltyard.cli.credentials import OwnLogin

    airflow = AirflowHome(platform.settings)
    if airflow.folder.exists():
        os.environ.update(airflow.environment())
    # Airflow logs to standard output, which belongs to the result.
    with redirect_stdout(sys.stderr):
        if any(name.startswith(("AIRFLOW_HOME", "AIRFLOW_CONN_", "AIRFLOW__")) for name in os.environ):
            # Outside a task, Airflow reads Connections from its database only for what says it is a server.
            os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"
            os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "WARNING"  # or it shows every library's progress
            from tiltyard.orchestration.connections import ConnectionCredentials

            platform.credentials = ConnectionCredentials()
        else:
            platform.credentials = OwnLogin()
        yield


class LocalBackend:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def platform(self) -> Platform:
        platform = Platform(self._settings)
        platform.db.migrate()
        return platform

    @cached_property
    def _launcher(self) -> "Launcher":
        from tiltyard.cli.launcher import Launcher

        return Launcher(self.platform)

    @cached_property
    def _api(self) -> "ConsoleApi":
        from tiltyard.cli.console_api import ConsoleApi

        airflow = self._launcher.up()
        return ConsoleApi(airflow.url, str(airflow.token))

    def runs(self) -> "Runs":
        from tiltyard.cli.runs import Runs

        return Runs(self._api)

    # In these two the platform decides, but what cannot work is refused without starting it.

    def resubmit(self, submission_id: str, edits: Mapping[str, Any]) -> "SubmissionRun":
        edit_request(self.record(submission_id).books.request, edits)
        return self.runs().resubmit(submission_id, edits)

    def act(self, submission_id: str, action: Action) -> "SubmissionRun":
        route(self.record(submission_id), action)
        return self.runs().act(submission_id, action)

    def require_running(self) -> None:
        if not self._launcher.is_running():
            raise TiltyardError("the platform was stopped before the work was done; `tiltyard up` starts it again")

    def record(self, submission_id: str) -> Record:
        with self.platform.db.read() as db:
            return submissions.get(db, submission_id)

    def record_and_log(self, submission_id: str, skip: int = 0) -> tuple[PublicRecord, list[LogItem]]:
        with self.platform.db.read() as db:
            return submissions.get(db, submission_id), history.log_of(db, submission_id, skip=skip)

    def records(self) -> list[PublicRecord]:
        with self.platform.db.read() as db:
            return list(submissions.find(db))

    def leaderboard(self) -> list[PublicRecord]:
        from tiltyard.pipeline.rating import refresh

        refresh(self.platform)
        with self.platform.db.read() as db:
            return list(listing.everything(db, listing.Query(has_been_live=True)))

    def check(self, request: SubmissionRequest) -> Mapping[str, Any]:
        from tiltyard.cli.credentials import OwnLogin
        from tiltyard.pipeline.admit import check_request

        return check_request(Platform(self._settings, OwnLogin()), request).model_dump()

    def chat(self, submission_id: str, request: ChatRequest) -> ChatAnswer:
        from tiltyard.pipeline.chat import chat_for_user

        record = self.record(submission_id)
        if record.is_live and not record.is_blend and record.endpoint is None:
            raise TransientError("the platform is down; start it with `tiltyard up`")
        return chat_for_user(self.platform, submission_id, request)

    def import_votes(self, file: Path) -> tuple[int, int]:
        from tiltyard.arena.vote_files import read_votes
        from tiltyard.pipeline.battles import import_votes
        from tiltyard.pipeline.rating import refresh

        votes = read_votes(file)
        imported = import_votes(self.platform, votes)
        refresh(self.platform)
        return imported, len(votes) - imported

    def preferences(self, submission_id: str | None, kind: VoteKind | None, whole: bool) -> Iterator[dict[str, Any]]:
        from tiltyard.pipeline.battles import export_preferences

        return export_preferences(
            self.platform, submission_id and self.record(submission_id).submission_id, kind, whole
        )

    def ab_tests(self) -> list[AbTest]:
        from tiltyard.pipeline.ab_tests import reports

        return reports(self.platform)

    def token(self) -> str:
        return self._api.token

    def next_steps(self) -> str:
        return f"Open the UI:   {self._api.url}/tiltyard/ (tiltyard up prints the login)\nStop it all:   tiltyard down"
