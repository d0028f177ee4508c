from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

from tests.support.login import StandInAirflow, mounted
from tests.support.stand_in_models import last_message, reply_with
from tiltyard.console.app import create_app
from tiltyard.errors import Unavailable


@pytest.fixture
def console(yard, monkeypatch):
    """The real app on `yard`'s records. `console.client(user)` has the base URL /tiltyard/; every model echoes."""

    async def echo(route, body, say):
        if (message := last_message(body)) == "fail":
            raise Unavailable("the server is down")
        return f"You said {message}"

    reply_with(monkeypatch, echo)
    airflow = StandInAirflow()
    app = create_app(yard.platform, airflow)

    def client(user=None, cookie=False):
        login = (
            {}
            if user is None
            else {"cookies": {"_token": user}}
            if cookie
            else {"headers": {"Authorization": f"Bearer {user}"}}
        )
        return TestClient(mounted(app), base_url="http://127.0.0.1/tiltyard/", follow_redirects=False, **login)

    return SimpleNamespace(app=app, airflow=airflow, client=client)
