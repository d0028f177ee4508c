"""This machine's platform. Its console runs in this process, so all but runs works while Airflow is down."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from tiltyard.api_client import StartPlatform
from tiltyard.api_client.api import Api
from tiltyard.api_client.in_process import InProcessTransport
from tiltyard.api_client.own_login import OwnLogin
from tiltyard.api_client.session import Session
from tiltyard.console.in_process import NoAirflow
from tiltyard.errors import TransientError
from tiltyard.local.airflow_api import RESTART
from tiltyard.local.airflow_home import ADMIN
from tiltyard.local.launcher import Launcher
from tiltyard.pipeline.platform import Platform
from tiltyard.settings import Settings
from tiltyard.submission.chat import ChatAnswer, ChatRequest
from tiltyard.submission.names import is_hub_repo
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.votes.battle import MAX_IMPORT_BYTES


class LocalApi(Api):
    def __init__(self, settings: Settings, start_platform: StartPlatform) -> None:
        self._platform, self._start_platform = Platform(settings, OwnLogin()), start_platform
        self._migrate = cache(self._platform.db.migrate)
        self._launcher = Launcher(self._platform)
        transport = InProcessTransport(self._platform, NoAirflow(ADMIN), self._migrate_for)
        super().__init__(Session.in_process(self._launcher.url(), transport))

    def _migrate_for(self, path: str) -> None:
        if not path.endswith("/api/check"):  # which needs no records, and so leaves them as they are
            self._migrate()

    def in_airflow(self) -> Session:
        return self._started

    @cached_property
    def _started(self) -> Session:
        self._migrate()
        airflow = self._start_platform(self._platform)

        return Session(airflow.url, str(airflow.token), RESTART, login=(ADMIN, self._launcher.airflow.password()))

    def is_down(self) -> bool:
        # Records that an existing Airflow works on have no launcher to ask.
        return not self._launcher.is_running() and not self._launcher.airflow.sign_of_another()

    def prepare(self, request: SubmissionRequest) -> None:
        def fill_the_cache() -> None:
            with suppress(Exception):  # admission will meet the same fault, and report it
                self.check(request)

        if is_hub_repo(request.model_repo or "/") and self.is_down():
            threading.Thread(target=fill_the_cache, daemon=True).start()

    def next_steps(self) -> str:
        if not self._launcher.is_running():
            return "Start it:      tiltyard up"
        url = self._launcher.url()
        return f"Open the UI:   {url}/tiltyard/ (tiltyard up prints the login)\nStop it all:   tiltyard down"

    def leaderboard_json(self) -> Iterator[str]:
        self._session.post("ratings", {})  # this process would end before a fit in the background
        return super().leaderboard_json()

    def import_votes(self, file: Path, limit_bytes: int = MAX_IMPORT_BYTES) -> dict[str, int]:
        return super().import_votes(file, file.stat().st_size if file.is_file() else limit_bytes)

    def chat(self, submission_id: str, request: ChatRequest) -> ChatAnswer:
        # A provider's key is in the running platform's environment, and need not be in this shell's.
        if self._platform.settings.providers and self._launcher.is_running():
            return Api(self._started).chat(submission_id, request)
        try:
            return super().chat(submission_id, request)
        except TransientError:
            # After a reboot the records still name the servers, and no reconcile will come to restart them.
            if self.is_down():
                raise TransientError("the platform is down; start it with `tiltyard up`") from None
            raise
