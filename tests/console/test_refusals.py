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


@on_sqlite
def test_a_refusal_names_the_field_of_each_mistake(console):
    answer = (
        console.client("owner").post("api/models/submit", json={"model_repo": "a/b", "labels": "x", "top_p": 5}).json()
    )
    assert [problem["field"] for problem in answer["problems"]] == ["labels", "top_p"]
    assert answer["error"] == "; ".join(problem["message"] for problem in answer["problems"])


@pytest.mark.parametrize(("route", "sent"), [("check", {"data": {"model_repo": "a/b"}}), ("sweep", {})])
@on_sqlite
def test_a_body_that_is_absent_or_not_sent_as_json_is_told_how(console, route, sent):
    answer = console.client("admin").post(f"api/{route}", **sent)
    assert answer.status_code == 422 and "Content-Type: application/json" in answer.json()["error"]
