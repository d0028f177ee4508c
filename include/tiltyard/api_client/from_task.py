"""How a team's task reaches Tiltyard: through a Connection, or directly in the platform's own Airflow."""

from functools import cache
from typing import Self

import httpx
from airflow.sdk import Connection, Context, conf
from airflow.sdk.exceptions import AirflowRuntimeError
from pydantic import BaseModel

from tiltyard.api_client.api import Api
from tiltyard.api_client.session import Session, airflow_url
from tiltyard.errors import InputError, TransientError
from tiltyard.orchestration.connections import ConnectionCredentials, optional_connection
from tiltyard.pipeline.rights import require_person
from tiltyard.settings import load_settings
from tiltyard.submission.runs import DAG_HEADER, as_dag_name, dag_id, dag_user

DEFAULT_CONNECTION = "tiltyard_default"


class Access(BaseModel, frozen=True):
    """Which platform a task works on, and as whom. It holds no secret, so a trigger can store it."""

    conn_id: str | None  # None: the platform that this Airflow runs
    team_dag: str
    user: str  # on this Airflow's own platform. A Connection has its own login

    @classmethod
    def of(cls, conn_id: str, context: Context) -> Self:
        run = context["dag_run"]
        team_dag = as_dag_name(run.dag_id)
        require_person(run.triggering_user_name)
        caller = {"team_dag": team_dag, "user": run.triggering_user_name or dag_user(team_dag)}
        if optional_connection(conn_id):
            return cls(conn_id=conn_id, **caller)
        if conn_id != DEFAULT_CONNECTION:
            raise _not_found(conn_id)
        if not _runs_the_platform(context):
            raise InputError(
                f"this Airflow does not run Tiltyard's DAGs. Add the Connection {conn_id}, of type tiltyard, "
                "with the address of the Airflow that does, and a login there"
            )
        return cls(conn_id=None, **caller)

    def api(self, idempotency_key: str | None = None) -> Api:
        headers = {DAG_HEADER: self.team_dag} | ({"Idempotency-Key": idempotency_key} if idempotency_key else {})
        if self.conn_id:
            if (connection := optional_connection(self.conn_id)) is None:
                raise _not_found(self.conn_id)
            return Api(remote_session(connection, headers))
        url = airflow_url(conf.get("api", "base_url", fallback="") or "http://localhost:8080", "Airflow's base_url")
        return Api(Session.in_process(url, _own_console(), self.user, headers))


def _not_found(conn_id: str) -> TransientError:
    """Worth a retry, as Airflow says the same when its secrets backend is away."""
    return TransientError(f"Airflow cannot find the Connection {conn_id}, of type tiltyard")


def _runs_the_platform(context: Context) -> bool:
    try:
        return bool(context["ti"].get_dag(dag_id("submission")))
    except AirflowRuntimeError as error:
        if (error.error.detail or {}).get("status_code") == 404:
            return False
        raise


def remote_session(connection: Connection, headers: dict[str, str]) -> Session:
    """Airflow splits a Connection that is given as a URI into its schema, host and port."""
    named, host = f"the Connection {connection.conn_id}", (connection.host or "").strip()
    url = airflow_url(host if "://" in host else f"{connection.schema or 'https'}://{host}", f"the host of {named}")
    url = str(httpx.URL(url).copy_with(port=connection.port)) if connection.port else url
    if not connection.password:
        raise InputError(f"{named} needs a login and its password, or a token as its password")
    remedy = f"Check the host of {named}, and that the platform is up."
    if connection.login:
        return Session.logged_in(url, connection.login, connection.password, remedy, headers)
    return Session(url, connection.password, remedy, headers=headers)


@cache
def _own_console() -> httpx.BaseTransport:
    """One for the process, as each has a thread and a pool of database connections."""
    # Another Airflow never needs these, and they take a second to import.
    from tiltyard.api_client.in_process import InProcessTransport
    from tiltyard.console.current_platform import CurrentPlatform
    from tiltyard.console.task_sdk import TaskSdkAirflow

    return InProcessTransport(CurrentPlatform(load_settings(), ConnectionCredentials()), TaskSdkAirflow())
