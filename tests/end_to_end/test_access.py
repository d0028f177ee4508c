"""The console behind Airflow's real login."""

import re

import httpx
from starlette.routing import Mount

from tests.support.login import StandInAirflow
from tiltyard.console.app import create_app


def every_route():
    for route in create_app(None, StandInAirflow()).routes:
        if isinstance(route, Mount):
            yield "GET", f"{route.path}/anything"
        else:
            yield from ((method, re.sub(r"\{.*?\}", "x", route.path)) for method in route.methods)


def test_no_route_is_open_without_a_login(tiltyard):
    routes = list(every_route())
    assert len(routes) > 25
    with httpx.Client(base_url=f"{tiltyard.url}/tiltyard", trust_env=False, timeout=60) as client:
        for method, path in routes:
            for headers in (
                {},
                {"Authorization": "Bearer forged"},
                {"developer_key": "forged"},
                {"Cookie": "_token=forged"},
            ):
                answer = client.request(method, path, headers=headers)
                is_sent_to_log_in = answer.status_code == 303 and "/auth/login" in answer.headers["location"]
                assert answer.status_code in (401, 403) or is_sent_to_log_in, (method, path, headers)


def test_a_paused_dag_is_named_at_once_and_nothing_waits_in_it(tiltyard):
    dag = "/api/v2/dags/tiltyard_nightly_sweep"
    runs = tiltyard.api.get(f"{dag}/dagRuns").json()["total_entries"]
    tiltyard.api.patch(dag, json={"is_paused": True}).raise_for_status()
    try:
        done = tiltyard.command("sweep", "--dry-run")
    finally:
        tiltyard.api.patch(dag, json={"is_paused": False}).raise_for_status()
    assert done.returncode == 2 and "tiltyard_nightly_sweep is paused" in done.stderr
    assert tiltyard.api.get(f"{dag}/dagRuns").json()["total_entries"] == runs


def test_airflows_roles_decide_and_a_run_carries_its_callers_name(tiltyard, tmp_path):
    viewer, developer = tiltyard.client("viewer"), tiltyard.client("developer")
    request = {"model_repo": str(tmp_path / "absent")}
    assert viewer.get("/tiltyard/api/me").json() == {"name": "viewer", "may_submit": False, "is_operator": False}
    assert viewer.post("/tiltyard/api/models/submit", json=request).status_code == 403

    started = tiltyard.api.post("/tiltyard/api/models/submit", json=request).json()
    run = f"/api/v2/dags/tiltyard_submission/dagRuns/{started['run_id']}"
    assert developer.post(f"/tiltyard/api/models/{started['submission_id']}/actions/cancel").status_code == 403
    assert tiltyard.outcome(run) == "failed"
    assert tiltyard.api.get(run).json()["triggering_user_name"] == "admin"
    status = viewer.get(f"/tiltyard/api/dag-runs/tiltyard_submission/{started['run_id']}").json()
    assert "absent" in status["failures"]["admit"]
    assert viewer.get(f"/tiltyard/api/runs/{started['run_id']}").json()["status"] == "failed"
