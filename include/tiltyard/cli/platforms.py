"""Finding the platform, and what commands need that work on this machine's alone.

Every command imports this at start-up, so each function imports what it needs.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import TYPE_CHECKING

from tiltyard.api_client import find_api
from tiltyard.cli import output
from tiltyard.errors import InputError
from tiltyard.modeling.heap import lasting_objects
from tiltyard.settings import load_settings

if TYPE_CHECKING:
    from tiltyard.api_client.api import Api
    from tiltyard.local.airflow_api import AirflowApi
    from tiltyard.pipeline.platform import Platform

_STOPPED_STARTING = (
    "Interrupted before any run was started. The platform may still be starting: `tiltyard up` waits for it, "
    "and `tiltyard down` stops it."
)


def connect() -> "Api":
    if not load_settings().url:
        with lasting_objects():  # FastAPI makes many, and a short command feels each search for garbage
            import_module("tiltyard.api_client.local")
    return find_api(start_platform)


def start_platform(platform: "Platform") -> "AirflowApi":
    from tiltyard.local.launcher import Launcher

    with output.if_interrupted(lambda: _STOPPED_STARTING):
        return Launcher(platform, output.working).up()


def local_platform(command: str, *, migrate: bool = True) -> "Platform":
    """For a command that cannot work on a team's platform."""
    from tiltyard.pipeline.platform import Platform

    if (settings := load_settings()).url:
        raise InputError(
            f"`tiltyard {command}` works on this machine's platform, but TILTYARD_URL (or `url` in tiltyard.toml) "
            "names another; unset it first, or run the command there"
        )
    platform = Platform(settings)
    if migrate:
        platform.db.migrate()
    return platform


def is_in_an_airflow() -> bool:
    return any(name.startswith(("AIRFLOW_HOME", "AIRFLOW_CONN_", "AIRFLOW__")) for name in os.environ)


@contextmanager
def connection_credentials(platform: "Platform") -> Iterator[None]:
    """Use the Connections of the home's own Airflow if there is one, or else of the one that this shell is in."""
    from tiltyard.api_client.own_login import OwnLogin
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
