from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

from tests.support.login import StandInAirflow, mounted
from tiltyard.console.app import create_app
from tiltyard.errors import TransientError
from tiltyard.measurement.client import ServerClient
from tiltyard.submission.chat import ChatAnswer


@pytest.fixture
def console(yard, monkeypatch):
    """The real app on `yard`'s records. `console.client(user)` has the base URL /tiltyard/; every model echoes."""

    def echo(client, request, limit=None):
        message = request.chat_history[-1].message if request.chat_history else ""
        if message == "fail":
            raise TransientError("the server is down")
        return ChatAnswer(model_input=message, model_output=f"You said {message}", reward_input="", model_name="m")

    monkeypatch.setattr(ServerClient, "chat", echo)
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
