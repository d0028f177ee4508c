"""The Airflow plugin. Every Airflow process loads it, so it imports little."""

from urllib.parse import urlsplit

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

from tiltyard.console import PREFIX
from tiltyard.console.mount import LazyConsole, RememberAirflowApp
from tiltyard.orchestration.sqlite_writes import OneWriteAtATime

_ROOT = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
_ON_SQLITE = conf.get("database", "sql_alchemy_conn", fallback="").startswith("sqlite")


class TiltyardPlugin(AirflowPlugin):
    name = "tiltyard"
    fastapi_apps = [{"name": "Tiltyard", "app": LazyConsole(), "url_prefix": PREFIX}]
    fastapi_root_middlewares = [
        {"name": "Remember Airflow's app", "middleware": RememberAirflowApp},
        *([{"name": "One write at a time", "middleware": OneWriteAtATime}] if _ON_SQLITE else []),
    ]
    external_views = [{"name": "Tiltyard", "href": f"{_ROOT}{PREFIX}/", "destination": "nav", "url_route": "tiltyard"}]
