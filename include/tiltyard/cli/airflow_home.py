"""The Airflow installation inside a Tiltyard home: its configuration, secrets and database."""

import base64
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import tiltyard
from tiltyard.errors import TiltyardError
from tiltyard.orchestration.pools import pool_definitions
from tiltyard.settings import Settings
from tiltyard.whole_file import write_whole

ADMIN = "admin"


def dags_folder() -> Path:
    package = Path(tiltyard.__file__).parent
    # The checkout comes first, since an editable install also leaves a copy that goes stale.
    return package.parents[1] / "dags" if package.parent.name == "include" else package / "_dags"


def run_airflow(arguments: list[str], environment: Mapping[str, str] | None = None) -> None:
    command = [sys.executable, "-m", "airflow", *arguments]
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
    )
    if done.returncode:
        raise TiltyardError(f"`airflow {' '.join(arguments)}` failed:\n{(done.stdout + done.stderr)[-2000:]}")


def create_pools(settings: Settings, environment: Mapping[str, str] | None = None) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(pool_definitions(settings), file)
        file.flush()
        run_airflow(["pools", "import", file.name], environment)


class AirflowHome:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.folder = settings.home / "airflow"
        self.passwords_file = self.folder / "passwords.json"
        self._logins = [f"{ADMIN}:admin", *settings.extra_logins]

    def password(self, user: str = ADMIN) -> str:
        return json.loads(self.passwords_file.read_text())[user]

    def prepare(self) -> None:
        """Make the logins. Migrate and create the pools, unless that was done for this version and these settings."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        _keep_secrets(self.passwords_file, [login.partition(":")[0] for login in self._logins], size=12)
        stamp = self.folder / "prepared.json"
        wanted = json.dumps([version("apache-airflow"), pool_definitions(self.settings)])
        if not ((self.folder / "airflow.db").exists() and stamp.exists() and stamp.read_text() == wanted):
            run_airflow(["db", "migrate"], self.environment())
            create_pools(self.settings, self.environment())
            stamp.write_text(wanted)

    def environment(self) -> dict[str, str]:
        settings = self.settings
        keys = _keep_secrets(self.folder / "keys.json", ["jwt", "api", "fernet"], size=72)
        config = {
            "API__HOST": "127.0.0.1",
            "API__PORT": str(settings.port),
            "API__BASE_URL": f"http://127.0.0.1:{settings.port}",
            "API__INSTANCE_NAME": "Tiltyard",
            "API__SECRET_KEY": keys["api"],
            "API_AUTH__JWT_SECRET": keys["jwt"],
            "CORE__FERNET_KEY": base64.urlsafe_b64encode(base64.urlsafe_b64decode(keys["fernet"])[:32]).decode(),
            "CORE__DAGS_FOLDER": str(dags_folder()),
            "CORE__LOAD_EXAMPLES": "False",
            "CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(self._logins),
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.passwords_file),
            # Beyond the pools: one for whoever has the turn to measure, and two for short tasks.
            "CORE__PARALLELISM": str(min(settings.step_slots + settings.scoring_slots + 3, 8)),
            "CORE__DAGBAG_IMPORT_TIMEOUT": "120",
            "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{self.folder / 'airflow.db'}?timeout=30",
            "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "150",
            "DAG_PROCESSOR__PARSING_PROCESSES": "1",
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
            # So that the tasks of a scheduler that died or was stopped start again within a minute, and not five.
            "SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "10",
            "WORKERS__EXECUTION_API_TIMEOUT": "30",
        }
        # Variables that configure the user's own Airflow must not point this one at that one's database.
        foreign = ("AIRFLOW__", "AIRFLOW_CONFIG")
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith(foreign)},
            **{f"AIRFLOW__{name}": value for name, value in config.items()},
            "AIRFLOW_HOME": str(self.folder),
            "TILTYARD_HOME": str(settings.home),
        }


def _keep_secrets(path: Path, names: list[str], size: int) -> dict[str, str]:
    """A random secret for each name, made once."""
    kept = json.loads(path.read_text()) if path.exists() else {}
    if missing := [name for name in names if name not in kept]:
        kept |= {name: secrets.token_urlsafe(size) for name in missing}
        write_whole(path, json.dumps(kept))
    return kept
