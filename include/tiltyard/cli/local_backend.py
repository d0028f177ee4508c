"""This machine's platform. Its records are read directly, so that reading works while it is down.

A method imports what only it needs, as the hub client and SciPy are slow to import.
"""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiltyard.cli import output
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.pipeline.platform import Platform
from tiltyard.records import history, listing, set_aside, standings, submissions
from tiltyard.records.history import LogItem
from tiltyard.records.set_aside import SetAside, Whose
from tiltyard.settings import Settings, load_settings
from tiltyard.submission.actions import route
from tiltyard.submission.chat import ChatAnswer, ChatRequest
from tiltyard.submission.names import is_hub_repo
from tiltyard.submission.record import PublicRecord, Record
from tiltyard.submission.request import SubmissionRequest, edit_request
from tiltyard.submission.status import Action
from tiltyard.submission.votes.ab_test import AbTest
from tiltyard.submission.votes.battle import VoteKind
from tiltyard.validation import parse

if TYPE_CHECKING:
    from tiltyard.cli.console_api import ConsoleApi
    from tiltyard.cli.gateway_admin import GatewayAdmin
    from tiltyard.cli.runs import Runs, SubmissionRun
    from tiltyard.local.launcher import Launcher

STOPPED_STARTING = (
    "Interrupted before any run was started. The platform may still be starting: `tiltyard up` waits for it, "
    "and `tiltyard down` stops it."
)
_IS_DOWN = "the platform is down; start it with `tiltyard up`"


def local_platform(command: str) -> Platform:
    """For a command that cannot work on a team's platform."""
    if (settings := load_settings()).url:
        raise InputError(
            f"`tiltyard {command}` works on this machine's platform, but TILTYARD_URL (or `url` in tiltyard.toml) "
            "names another; unset it first"
        )
    return LocalBackend(settings).platform


def is_in_an_airflow() -> bool:
    return any(name.startswith(("AIRFLOW_HOME", "AIRFLOW_CONN_", "AIRFLOW__")) for name in os.environ)


@contextmanager
def connection_credentials(platform: Platform) -> Iterator[None]:
    """Use the Connections of the home's own Airflow if there is one, or else of the one that this shell is in."""
    from tiltyard.cli.credentials import OwnLogin
    from tiltyard.local.airflow_home import AirflowHome

    airflow = AirflowHome(platform.settings)
    if airflow.folder.exists():
        os.environ.update(airflow.environment())
    # Airflow logs to standard output, which belongs to the result.
    with redirect_stdout(sys.stderr):
        if is_in_an_airflow():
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
        from tiltyard.local.launcher import Launcher

        return Launcher(self.platform, output.working)

    @cached_property
    def _api(self) -> "ConsoleApi":
        from tiltyard.cli.console_api import ConsoleApi
        from tiltyard.local.airflow_api import RESTART

        with output.if_interrupted(lambda: STOPPED_STARTING):
            airflow = self._launcher.up()
        return ConsoleApi(airflow.url, str(airflow.token), RESTART)

    def runs(self) -> "Runs":
        from tiltyard.cli.runs import Runs

        return Runs(self._api)

    def prepare(self, request: SubmissionRequest) -> None:
        def fill_the_cache() -> None:
            with suppress(Exception):  # admission will meet the same fault, and report it
                self.check(request)

        if is_hub_repo(request.model_repo or "/") and not self._launcher.is_running():
            threading.Thread(target=fill_the_cache, daemon=True).start()

    # In these two the platform decides, but what cannot work is refused without starting it.

    def resubmit(self, submission_id: str, edits: Mapping[str, Any]) -> "SubmissionRun":
        edit_request((record := self.record(submission_id)).asked, edits)
        return self.runs().resubmit(record.submission_id, edits)

    def act(self, submission_id: str, action: Action) -> "SubmissionRun":
        route(record := self.record(submission_id), action)
        return self.runs().act(record.submission_id, action)

    def require_running(self) -> None:
        if not self._launcher.is_running():
            raise TiltyardError("the platform was stopped before the work was done; `tiltyard up` starts it again")

    def record(self, submission_id: str) -> Record:
        with self.platform.db.read() as db:
            return submissions.named(db, submission_id)

    def record_and_log(self, submission_id: str, skip: int = 0) -> tuple[PublicRecord, list[LogItem]]:
        with self.platform.db.read() as db:
            record = submissions.named(db, submission_id)
            return record, history.log_of(db, record.submission_id, skip=skip)

    def records_json(self, search: str = "", label: str = "") -> Iterator[str]:
        return self._json(parse(listing.Query, {"sort": "newest", "order": "asc", "search": search, "label": label}))

    def leaderboard_json(self) -> Iterator[str]:
        from tiltyard.pipeline.ranking.rating import refresh

        refresh(self.platform)
        return self._json(listing.Query(has_been_live=True))

    def _json(self, query: listing.Query) -> Iterator[str]:
        return (text for batch in listing.json_batches(self.platform.db, query) for text in batch.values())

    def check(self, request: SubmissionRequest) -> Mapping[str, Any]:
        from tiltyard.cli.credentials import OwnLogin
        from tiltyard.pipeline.rollout.admit import check_request

        return check_request(Platform(self._settings, OwnLogin()), request).model_dump()

    def chat(self, submission_id: str, request: ChatRequest) -> ChatAnswer:
        from tiltyard.pipeline.deployments.chat import chat_for_user

        record = self.record(submission_id)
        if record.is_live and not record.is_blend and record.endpoint is None:
            raise TransientError(_IS_DOWN)
        try:
            return chat_for_user(self.platform, submission_id, request)
        except TransientError:
            # After a reboot the records still name the servers, and no reconcile will come to restart them.
            if self._launcher.airflow.folder.exists() and not self._launcher.is_running():
                raise TransientError(_IS_DOWN) from None
            raise

    def import_votes(self, file: Path) -> tuple[int, int]:
        from tiltyard.arena.vote_files import read_votes
        from tiltyard.pipeline.ranking.rating import refresh
        from tiltyard.pipeline.ranking.vote_import import import_votes

        votes = read_votes(file)
        imported = import_votes(self.platform, votes)
        refresh(self.platform)
        return imported, len(votes) - imported

    def preferences(self, submission_id: str | None, kind: VoteKind | None, whole: bool) -> Iterator[dict[str, Any]]:
        from tiltyard.pipeline.ranking.battles import export_preferences

        return export_preferences(
            self.platform, submission_id and self.record(submission_id).submission_id, kind, whole
        )

    def ab_tests(self) -> list[AbTest]:
        from tiltyard.pipeline.ranking.ab_tests import reports

        return reports(self.platform)

    def set_aside(self, whose: Whose | None, undo: bool = False) -> list[SetAside]:
        from tiltyard.local.airflow_home import ADMIN
        from tiltyard.pipeline.ranking.battles import set_votes_aside

        if whose:
            return set_votes_aside(self.platform, whose, ADMIN, undo=undo)
        with self.platform.db.read() as db:
            return set_aside.find(db)

    def judge_agreement(self) -> str | None:
        with self.platform.db.read() as db:
            return standings.last_fit(db, "human").judge_agreement

    def gateway(self) -> "GatewayAdmin":
        from tiltyard.cli.gateway_admin import LocalGatewayAdmin

        return LocalGatewayAdmin(self.platform)

    def token(self) -> str:
        return self._api.token

    def next_steps(self) -> str:
        if not self._launcher.is_running():
            return "Start it:      tiltyard up"
        url = self._launcher.url()
        return f"Open the UI:   {url}/tiltyard/ (tiltyard up prints the login)\nStop it all:   tiltyard down"
