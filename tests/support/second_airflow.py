"""A team's own Airflow, which has the package installed and no Tiltyard home."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import httpx

from tests.support.waiting import free_port, until
from tiltyard.runtime.processes import Detached

COMPONENTS = (["api-server"], ["dag-processor"], ["scheduler", "--skip-serve-logs"], ["triggerer", "--skip-serve-logs"])


@contextmanager
def second_airflow(folder, **variables):
    """Loads the DAGs in the folder's `dags`. Gives a client that is logged in."""
    port, password = free_port(), secrets.token_hex()
    (folder / "passwords.json").write_text(json.dumps({"trainer": password}))
    config = {
        "API__HOST": "127.0.0.1",
        "API__PORT": port,
        "API__BASE_URL": f"http://127.0.0.1:{port}",
        "API_AUTH__JWT_SECRET": secrets.token_hex(64),
        "CORE__LOAD_EXAMPLES": False,
        "CORE__PARALLELISM": 2,
        "CORE__DAGBAG_IMPORT_TIMEOUT": 120,
        "CORE__SIMPLE_AUTH_MANAGER_USERS": "trainer:admin",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": folder / "passwords.json",
        "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{folder / 'airflow.db'}?timeout=30",
        "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": 150,
        "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": 3600,
        "WORKERS__EXECUTION_API_TIMEOUT": 30,
    }
    homes = {"AIRFLOW_HOME": str(folder), "TILTYARD_HOME": str(folder / "no-home")}
    environment = os.environ | homes | {f"AIRFLOW__{name}": str(value) for name, value in config.items()} | variables
    airflow = [sys.executable, "-m", "airflow"]
    subprocess.run([*airflow, "db", "migrate"], env=environment, check=True, capture_output=True, timeout=600)
    with ExitStack() as running:
        for component in COMPONENTS:
            with Detached.starting([*airflow, *component], folder / f"{component[0]}.log", environment) as process:
                running.callback(process.stop, 5)
        client = httpx.Client(base_url=config["API__BASE_URL"], trust_env=False, timeout=120)

        def token():
            with suppress(httpx.HTTPError):
                login = client.post("/auth/token", json={"username": "trainer", "password": password})
                return login.raise_for_status().json()["access_token"]

        client.headers.update({"Authorization": f"Bearer {until(token, 400, pause=1)}", "Connection": "close"})
        yield client
