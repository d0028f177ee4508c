import pytest

from tests.support.databases import on_sqlite
from tiltyard.console import guard


@pytest.mark.parametrize(
    ("user", "method", "route", "body", "status", "code"),
    [
        (None, "GET", "records", None, 401, "bad_token"),
        ("outsider", "GET", "records", None, 403, "forbidden"),
        ("developer", "POST", "ratings", {}, 403, "forbidden"),
        ("viewer", "GET", "requests/nobody_v1", None, 404, "unknown_submission"),
        ("viewer", "GET", "battles/none/vote", None, 404, "unknown_battle"),
        ("viewer", "GET", "nothing", None, 404, "not_found"),
        ("admin", "POST", "battles/import", {"votes": "x" * 100}, 413, "too_large"),
        ("viewer", "GET", "records?sort=sideways", None, 422, "invalid_input"),
        ("admin", "POST", "lifecycle", {"action": "rollback", "replicas": 2}, 422, "invalid_input"),
        ("admin", "POST", "lifecycle", ["rollback"], 422, "invalid_input"),
    ],
)
@on_sqlite
def test_an_error_has_a_code_beside_its_message(console, monkeypatch, user, method, route, body, status, code):
    monkeypatch.setattr(guard, "MAX_IMPORT_BYTES", 100)
    answer = console.client(user).request(method, f"api/{route}", json=body)
    assert (answer.status_code, answer.json()["code"]) == (status, code)
    assert answer.json()["error"]
