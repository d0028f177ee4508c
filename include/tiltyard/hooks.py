"""The hook with which a team's task gets the Python client."""

from airflow.sdk import BaseHook, Connection, get_current_context

from tiltyard.api_client.api import Api
from tiltyard.api_client.from_task import DEFAULT_CONNECTION, Access, remote_session
from tiltyard.client import Client
from tiltyard.errors import TiltyardError


class TiltyardHook(BaseHook):
    """For what the operators do not do."""

    conn_name_attr = "tiltyard_conn_id"
    default_conn_name = DEFAULT_CONNECTION
    conn_type = "tiltyard"
    hook_name = "Tiltyard"

    def __init__(self, tiltyard_conn_id: str = DEFAULT_CONNECTION) -> None:
        super().__init__()
        self.tiltyard_conn_id = tiltyard_conn_id

    def get_conn(self) -> Client:
        return _TaskClient(Access.of(self.tiltyard_conn_id, get_current_context()).api())

    def test_connection(self) -> tuple[bool, str]:
        try:
            me = Api(remote_session(Connection.get(self.tiltyard_conn_id), {})).me()
        except TiltyardError as error:
            return False, str(error)
        role = "an operator" if me.is_operator else "a submitter" if me.may_submit else "a viewer"
        return True, f"Logged in as {me.name}, {role}"


class _TaskClient(Client):
    def __init__(self, api: Api) -> None:
        self._api = api
