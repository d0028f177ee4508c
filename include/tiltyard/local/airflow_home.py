"""The Airflow installation inside a Tiltyard home: its configuration, secrets and database."""

import base64
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from tiltyard.errors import InputError, TiltyardError
from tiltyard.local import old_examples
from tiltyard.orchestration.pools import pool_definitions
from tiltyard.settings import Settings
from tiltyard.whole_file import write_whole

ADMIN = "admin"
OWN_BUNDLE, USERS_BUNDLE = "dags-folder", "home"  # the first is Airflow's default, which stored runs name
SETUP_MARK = "existing-airflow"  # in a home whose records an Airflow other than its own works on
# Variables that configure the user's own Airflow must not point this one at that one's database.
_FOREIGN = ("AIRFLOW__", "AIRFLOW_CONFIG")


def dags_folder() -> Path:
    package = Path(__file__).parents[1]
    # The checkout comes first, since an editable install also leaves a copy that goes stale.
    return package.parents[1] / "dags" if package.parent.name == "include" else package / "_dags"


def run_airflow(arguments: list[str], environment: Mapping[str, str] | None = None) -> str:
    return _run_in_turn([arguments], environment)


def _run_in_turn(commands: list[list[str]], environment: Mapping[str, str] | None) -> str:
    command = [sys.executable, "-m", "tiltyard.local.commands", *map(json.dumps, commands)]
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
    )
    if done.returncode:
        named = " or ".join(f"`airflow {' '.join(arguments)}`" for arguments in commands)
        raise TiltyardError(f"{named} failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout


def configured_executor() -> str:
    """That of the Airflow which this shell is in."""
    return run_airflow(["config", "get-value", "core", "executor"]).strip().rpartition("\n")[2]


def create_pools(settings: Settings, environment: Mapping[str, str] | None = None) -> None:
    with _importing_pools(settings) as command:
        run_airflow(command, environment)


@contextmanager
def _importing_pools(settings: Settings) -> Iterator[list[str]]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(pool_definitions(settings), file)
        file.flush()
        yield ["pools", "import", file.name]


class AirflowHome:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.folder = settings.home / "airflow"
        self.users_dags = settings.home / "dags"
        self.passwords_file = self.folder / "passwords.json"
        self._logins = [f"{ADMIN}:admin", *settings.extra_logins]

    def password(self, user: str = ADMIN) -> str:
        return json.loads(self.passwords_file.read_text())[user]

    def sign_of_another(self) -> str | None:
        """What shows that an existing Airflow works on the records, in a home that has never had its own."""
        if self.folder.exists():
            return None
        if (mark := self.settings.home / SETUP_MARK).exists():
            return f"`tiltyard setup` left {mark}"
        found = [name for name in sorted(os.environ) if name.startswith(("AIRFLOW_HOME", *_FOREIGN))]
        return f"this shell has both database_url and {found[0]}" if found and self.settings.database_url else None

    def prepare(self) -> None:
        """Make the logins. Migrate and create the pools, unless that was done for this version and these settings."""
        for folder in (self.folder, self.users_dags):
            folder.mkdir(mode=0o700, exist_ok=True)
        # In a home that is shared, as /tmp is, anyone could have made it.
        if {self.users_dags.lstat().st_uid, self.users_dags.stat().st_uid} != {os.getuid()}:
            raise InputError(f"{self.users_dags} belongs to another user, whose DAGs would run as you; move it away")
        _keep_secrets(self.passwords_file, [login.partition(":")[0] for login in self._logins], size=12)
        stamp = self.folder / "prepared.json"
        wanted = json.dumps([version("apache-airflow"), pool_definitions(self.settings)])
        if not ((self.folder / "airflow.db").exists() and stamp.exists() and stamp.read_text() == wanted):
            with _importing_pools(self.settings) as import_pools:
                _run_in_turn([["db", "migrate"], import_pools], self.environment())
            stamp.write_text(wanted)
        old_examples.drop_once(self.settings.home)

    def environment(self) -> dict[str, str]:
        settings = self.settings
        self._follow_a_move()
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
            # Beyond the pools: one for whoever has the turn to measure, one for the fleet, and two for short tasks.
            "CORE__PARALLELISM": str(min(settings.step_slots + settings.scoring_slots + 4, 8)),
            "CORE__DAGBAG_IMPORT_TIMEOUT": "120",
            "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{self.folder / 'airflow.db'}?timeout=30",
            "DATABASE__CHECK_MIGRATIONS": "False",  # `prepare` has migrated, and the check is slow
            "DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(self._dag_bundles()),
            "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "150",
            "DAG_PROCESSOR__PARSING_PROCESSES": "1",
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
            # So that the tasks of a scheduler that died or was stopped start again within a minute, and not five.
            "SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "10",
            "WORKERS__EXECUTION_API_TIMEOUT": "30",
        }
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)},
            **{f"AIRFLOW__{name}": value for name, value in config.items()},
            "AIRFLOW_HOME": str(self.folder),
            "TILTYARD_HOME": str(settings.home),
        }

    def _dag_bundles(self) -> list[dict[str, object]]:
        """The platform's own DAGs, and the user's, where a new file should show within seconds."""
        folders = {OWN_BUNDLE: {}, USERS_BUNDLE: {"path": str(self.users_dags), "refresh_interval": 5}}
        kind = "airflow.dag_processing.bundles.local.LocalDagBundle"
        return [{"name": name, "classpath": kind, "kwargs": options} for name, options in folders.items()]

    def _follow_a_move(self) -> None:
        """Airflow writes its home's path into airflow.cfg, and would make its log folders at the old place."""
        if not (file := self.folder / "airflow.cfg").exists():
            return
        text = file.read_text(encoding="utf-8")
        old = re.search(r"^sql_alchemy_conn = sqlite:///(.+)/airflow\.db$", text, re.MULTILINE)
        if old and old[1] != str(self.folder):
            write_whole(file, text.replace(f"{old[1]}/", f"{self.folder}/"))


def _keep_secrets(path: Path, names: list[str], size: int) -> dict[str, str]:
    """A random secret for each name, made once."""
    kept = json.loads(path.read_text()) if path.exists() else {}
    if missing := [name for name in names if name not in kept]:
        kept |= {name: secrets.token_urlsafe(size) for name in missing}
        write_whole(path, json.dumps(kept))
    return kept
