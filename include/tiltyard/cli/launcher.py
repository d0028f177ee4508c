"""Starts and stops the local platform."""

import socket
import sys
import time
from contextlib import suppress

from pydantic import BaseModel

from tiltyard.cli import output
from tiltyard.cli.airflow_api import AirflowApi
from tiltyard.cli.airflow_home import ADMIN, AirflowHome, dags_folder
from tiltyard.cli.polling import has_ended, poll
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.pipeline.platform import Platform
from tiltyard.records import submissions
from tiltyard.runtime.deploy import await_completion
from tiltyard.runtime.file_lock import file_lock
from tiltyard.runtime.processes import Detached
from tiltyard.submission.runs import dag_id
from tiltyard.submission.status import LIVE
from tiltyard.whole_file import write_whole

_START_SECONDS = 300
_STOP_SECONDS = 15


class _Launch(BaseModel):
    supervisor: Detached
    url: str


class Launcher:
    def __init__(self, platform: Platform) -> None:
        self.platform = platform
        self.settings = platform.settings
        self.airflow = AirflowHome(self.settings)
        self.logs = self.settings.home / "logs"
        self._launch_file = self.settings.home / "launch.json"

    def up(self) -> AirflowApi:
        """Start the platform unless it runs, and return a client that is logged in."""
        with file_lock(self.settings.home / "launch.lock"):
            launch = self._launch()
            if launch and launch.supervisor.is_alive():
                return self._await_ready(launch)
            return self._start(leftover=launch)

    def down(self) -> str:
        """Returns the address that the platform had."""
        from tiltyard.pipeline.revive import stop_all

        with file_lock(self.settings.home / "launch.lock"):
            if launch := self._launch():
                launch.supervisor.stop(_STOP_SECONDS)
            self._launch_file.unlink(missing_ok=True)
            stop_all(self.platform)
        return launch.url if launch else self._url

    def is_running(self) -> bool:
        return (launch := self._launch()) is not None and launch.supervisor.is_alive()

    @property
    def _url(self) -> str:
        return f"http://127.0.0.1:{self.settings.port}"

    def _start(self, leftover: _Launch | None) -> AirflowApi:
        if leftover:
            leftover.supervisor.stop(grace_seconds=2)
        try:
            socket.create_server(("127.0.0.1", self.settings.port)).close()
        except OSError as error:
            raise TiltyardError(f"cannot use port {self.settings.port} ({error.strerror}); set TILTYARD_PORT") from None
        with output.working(f"Starting Airflow in {self.settings.home}"):
            self.airflow.prepare()
            self.logs.mkdir(mode=0o700, exist_ok=True)
            command = [sys.executable, "-m", "tiltyard.cli.supervisor"]
            with Detached.starting(command, self.logs / "supervisor.log", self.airflow.environment()) as supervisor:
                launch = _Launch(supervisor=supervisor, url=self._url)
                write_whole(self._launch_file, launch.model_dump_json())
            try:
                api = self._await_ready(launch)
            except TiltyardError:
                supervisor.stop(_STOP_SECONDS)
                raise
        self._resume_serving(api)
        return api

    def _await_ready(self, launch: _Launch) -> AirflowApi:
        api = AirflowApi(launch.url)
        expected = {dag_id(path.stem) for path in dags_folder().glob("*.py")}
        deadline = time.monotonic() + _START_SECONDS
        while launch.supervisor.is_alive() and time.monotonic() < deadline:
            with suppress(TransientError):
                health = api.call("GET", "/api/v2/monitor/health")
                if not api.token:
                    api.log_in(ADMIN, self.airflow.password())
                parsed = {dag["dag_id"] for dag in api.call("GET", "/api/v2/dags")["dags"]}
                if expected <= parsed and all(part["status"] == "healthy" for part in health.values()):
                    return api
                for error in api.call("GET", "/api/v2/importErrors")["import_errors"]:
                    raise TiltyardError(f"Airflow cannot load {error['filename']}:\n{error['stack_trace']}")
            time.sleep(0.5)
        raise TiltyardError(f"Airflow did not become ready; its logs are in {self.logs}")

    def _resume_serving(self, api: AirflowApi) -> None:
        if self.platform.on_kubernetes or not self._served():
            return
        with output.working("Starting the live models' servers"):
            run = api.trigger("reconcile", {})
            deadline = time.monotonic() + _START_SECONDS
            poll(lambda: has_ended(api.state(run)) or time.monotonic() > deadline)
            if not has_ended(api.state(run)):
                output.note("The live models serve once tiltyard_reconcile has run. Is it paused?", style="yellow")
                return
            for submission_id, server in self._served().items():
                try:
                    await_completion(self.platform.servers, server, submission_id, self.settings.deploy_timeout_seconds)
                except TiltyardError as error:
                    output.note(f"{submission_id} does not serve: {error}", style="yellow")

    def _served(self) -> dict[str, str]:
        with self.platform.db.read() as db:
            return {
                record.submission_id: name for record in submissions.find(db, LIVE) if (name := record.books.server)
            }

    def _launch(self) -> _Launch | None:
        return _Launch.model_validate_json(self._launch_file.read_bytes()) if self._launch_file.exists() else None
