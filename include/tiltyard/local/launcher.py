"""Starts and stops the local platform."""

import logging
import socket
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path

import httpx
from filelock import FileLock
from pydantic import BaseModel

from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.gateway import judge
from tiltyard.gateway.port import JUDGE_LOG, JUDGE_URL_FILE, gateway_port, uses_own_judge
from tiltyard.local.airflow_api import AirflowApi
from tiltyard.local.airflow_home import ADMIN, OWN_BUNDLE, AirflowHome, dags_folder
from tiltyard.pipeline.platform import Platform
from tiltyard.polling import has_ended, poll
from tiltyard.records import deployments, gateway_role
from tiltyard.records.gateway import keys
from tiltyard.runtime.deploy import await_completion
from tiltyard.runtime.local_servers import LocalServers
from tiltyard.runtime.processes import Detached
from tiltyard.submission.deployment import Deployment
from tiltyard.submission.runs import UP_SINCE_VARIABLE, dag_id
from tiltyard.submission.status import LIVE
from tiltyard.whole_file import write_whole

log = logging.getLogger(__name__)

_START_SECONDS = 300
_STOP_SECONDS = 15


class _Launch(BaseModel):
    supervisor: Detached
    url: str
    gateway_url: str = ""
    home: Path = Path()
    release: str = ""


class Launcher:
    def __init__(
        self, platform: Platform, working: Callable[[str], AbstractContextManager[object]] = nullcontext
    ) -> None:
        """`working` is entered around each slow part, with its description."""
        self.platform, self._working = platform, working
        self.settings = platform.settings
        self.airflow = AirflowHome(self.settings)
        self.logs = self.settings.home / "logs"
        self._launch_file = self.settings.home / "launch.json"

    def up(self) -> AirflowApi:
        """Start the platform unless it runs, and return a client that is logged in."""
        with self._launch_lock():
            launch = self._launch()
            if launch and launch.release != version("tiltyard"):
                if launch.supervisor.is_alive():
                    raise InputError(
                        "the platform that is running was started by another release of Tiltyard. Let its runs "
                        "finish, and then run `tiltyard down` and `tiltyard up`"
                    )
                self._stop_processes()  # its servers may have outlived it
            # Processes that were started before the home was moved keep writing at its old place.
            elif launch and not (launch.home / self._launch_file.name).exists():
                self._stop_processes()
            elif launch and launch.supervisor.is_alive():
                return self._await_ready(launch)
            return self._start(leftover=launch)

    def await_judge(self) -> None:
        """If a key has the guard. A judge that does not answer is only a warning, as the rest of the platform works."""
        with self.platform.db.read() as db:
            if not keys.any_guarded(db):
                return
        try:
            with self._working("Waiting for the judge of the guarded keys"):
                judge.check(self.settings)
        except TiltyardError as error:
            log.warning("Guarded keys get 503 for now, as %s", error)
            if uses_own_judge(self.settings) and (file := self.settings.home / JUDGE_LOG).exists():
                for line in file.read_text(errors="replace").splitlines()[-1:]:
                    log.warning("That log ends with %r", line)

    def down(self, *, with_records: bool = True) -> str:
        """Returns the address that the platform had. It needs only the home: the next `up` mends the records."""
        with self._launch_lock():
            url = self.url()
            self._stop_processes()
            try:
                if with_records:
                    self.platform.db.migrate()
                    self._note_stopped_servers()
            except TiltyardError as error:
                log.warning("All is stopped, but the records were not told: %s", error)
        return url

    def url(self) -> str:
        return launch.url if (launch := self._launch()) else self._url

    def is_running(self) -> bool:
        return (launch := self._launch()) is not None and launch.supervisor.is_alive()

    def gateway_url(self) -> str | None:
        return launch.gateway_url if (launch := self._launch()) else None

    @property
    def _url(self) -> str:
        return f"http://127.0.0.1:{self.settings.port}"

    @property
    def _local_servers(self) -> LocalServers:
        return LocalServers(self.settings.home / "servers")

    def _launch_lock(self) -> FileLock:
        self.settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)  # the library would leave it open to others
        return FileLock(self.settings.home / "launch.lock")

    def _stop_processes(self) -> None:
        if launch := self._launch():
            launch.supervisor.stop(_STOP_SECONDS)
        self._launch_file.unlink(missing_ok=True)
        (self.settings.home / JUDGE_URL_FILE).unlink(missing_ok=True)
        for name in self._local_servers.existing():
            self._local_servers.remove(name)

    def _note_stopped_servers(self) -> None:
        """So that reconcile starts them again without counting a death."""
        from tiltyard.pipeline.deployments.revive import stop_all

        if not self._local_servers.existing():
            stop_all(self.platform)

    def _start(self, leftover: _Launch | None) -> AirflowApi:
        self._require_own_records()
        if self.settings.gateway_database_role:
            gateway_role.grant(self.platform.db, self.settings.gateway_database_role)
        self._note_stopped_servers()
        if leftover:
            leftover.supervisor.stop(grace_seconds=2)
        ports = {"PORT": self.settings.port, "GATEWAY_PORT": gateway_port(self.settings)}
        _require_free(ports | {"GATEWAY_METRICS_PORT": self.settings.gateway_metrics_port})
        with self._working(f"Starting Airflow in {self.settings.home}"):
            self.airflow.prepare()
            self.logs.mkdir(mode=0o700, exist_ok=True)
            command = [sys.executable, "-m", "tiltyard.local.supervisor"]
            environment = self.airflow.environment() | {UP_SINCE_VARIABLE: str(time.time())}
            with Detached.starting(command, self.logs / "supervisor.log", environment) as supervisor:
                launch = _Launch(
                    supervisor=supervisor,
                    url=self._url,
                    gateway_url=f"http://127.0.0.1:{ports['GATEWAY_PORT']}/v1",
                    home=self.settings.home,
                    release=version("tiltyard"),
                )
                write_whole(self._launch_file, launch.model_dump_json())
            try:
                api = self._await_ready(launch)
            except TiltyardError:
                supervisor.stop(_STOP_SECONDS)
                raise
        self._resume_serving(api)
        return api

    def _require_own_records(self) -> None:
        """A second Airflow knows none of the first one's runs, so its reconcile would fail them all."""
        if sign := self.airflow.sign_of_another():
            raise InputError(
                f"these records belong to an existing Airflow ({sign}), so no second one is started. "
                "Set TILTYARD_URL to that Airflow's address, and TILTYARD_TOKEN to a token from it"
            )

    def _await_ready(self, launch: _Launch) -> AirflowApi:
        api = AirflowApi(launch.url)
        expected = {dag_id(path.stem) for path in dags_folder().glob("*.py")}
        own = {"bundle_name": OWN_BUNDLE}  # a mistake in a user's DAG must not keep the platform down
        deadline = time.monotonic() + _START_SECONDS
        while launch.supervisor.is_alive() and time.monotonic() < deadline:
            with suppress(TransientError):
                health = api.call("GET", "/api/v2/monitor/health")
                if not api.token:
                    api.log_in(ADMIN, self.airflow.password())
                parsed = {dag["dag_id"] for dag in api.call("GET", "/api/v2/dags", params=own)["dags"]}
                is_healthy = all(part["status"] == "healthy" for part in health.values())
                if expected <= parsed and is_healthy and _gateway_is_ready(launch):
                    return api
                for error in api.call("GET", "/api/v2/importErrors", params=own)["import_errors"]:
                    raise TiltyardError(f"Airflow cannot load {error['filename']}:\n{error['stack_trace']}")
            time.sleep(0.5)
        raise TiltyardError(f"Airflow or the gateway did not become ready; their logs are in {self.logs}")

    def _resume_serving(self, api: AirflowApi) -> None:
        if self.platform.on_kubernetes or not self._served():
            return
        with self._working("Starting the live models' servers"):
            run = api.trigger("reconcile", {})
            deadline = time.monotonic() + _START_SECONDS
            poll(lambda: has_ended(api.state(run)) or time.monotonic() > deadline)
            if not has_ended(api.state(run)):
                log.warning("The live models serve once tiltyard_reconcile has run. Is it paused?")
                return
            seconds = self.settings.deploy_timeout_seconds
            for submission_id, deployment in self._served().items():
                try:
                    await_completion(self.platform.servers, deployment.deployment_id, submission_id, seconds)
                except TiltyardError as error:
                    log.warning("%s does not serve: %r", submission_id, str(error))

    def _served(self) -> dict[str, Deployment]:
        with self.platform.db.read() as db:
            return {
                submission_id: deployment
                for deployment in deployments.find(db)
                for submission_id, status in deployments.members(db, deployment.deployment_id).items()
                if status in LIVE and deployment.replicas
            }

    def _launch(self) -> _Launch | None:
        return _Launch.model_validate_json(self._launch_file.read_bytes()) if self._launch_file.exists() else None


def _require_free(ports: dict[str, int | None]) -> None:
    with ExitStack() as held:
        for setting, port in ports.items():
            try:
                held.enter_context(socket.create_server(("127.0.0.1", port or 0)))
            except OSError as error:
                raise TiltyardError(f"cannot use port {port} ({error.strerror}); set TILTYARD_{setting}") from None


def _gateway_is_ready(launch: _Launch) -> bool:
    with suppress(httpx.HTTPError):
        return httpx.get(f"{launch.gateway_url}/health", trust_env=False).is_success
    return False
