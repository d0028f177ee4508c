"""The real Airflow, reached from inside its API server."""

from typing import Any
from urllib.parse import quote

import httpx
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag, resolve_user_from_token
from anyio import to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request

from tiltyard.console import AIRFLOW_APP
from tiltyard.console.access import Caller, RunStatus
from tiltyard.console.past_runs import PastRun, PastRuns
from tiltyard.errors import InputError, TransientError
from tiltyard.polling import has_ended
from tiltyard.submission.runs import ERROR_XCOM, WATCHER_TASK, RunRef, dag_id, is_scheduler, paused_in_words

_REPORTING = {dag_id(name) for name in ("nightly_sweep", "compare", "tune", "train_judge")}


class HostAirflow:
    async def identify(self, token: str) -> Caller | None:
        try:
            user = await resolve_user_from_token(token)
        except HTTPException:
            return None

        def may(method: Any) -> bool:
            # Airflow's own check for runs of the submission DAG, so that the console grants exactly what it does.
            try:
                requires_access_dag(method, DagAccessEntity.RUN, dag_id("submission"))(None, user)  # type: ignore[arg-type]
            except HTTPException:
                return False
            return not is_scheduler(user.get_name())

        may_read, may_submit = await to_thread.run_sync(lambda: (may("GET"), may("POST")))
        return Caller(user.get_name(), token, may_read, may_submit)

    async def trigger(self, request: Request, run: RunRef, conf: dict[str, Any]) -> None:
        if await _is_paused(request, run.dag_id):
            raise InputError(f"nothing was started, as {paused_in_words(run)}")
        body = {"dag_run_id": run.run_id, "logical_date": None, "conf": conf}
        await _call(request, "POST", f"/api/v2/dags/{run.dag_id}/dagRuns", json=body)

    async def run_status(self, request: Request, run: RunRef) -> RunStatus:
        path = f"/api/v2/dags/{run.dag_id}/dagRuns/{quote(run.run_id, safe='')}"

        async def xcom(task_id: str, key: str) -> Any:
            try:
                return (await _call(request, "GET", f"{path}/taskInstances/{task_id}/xcomEntries/{key}"))["value"]
            except HTTPException:
                return None

        state = (await _call(request, "GET", path))["state"]
        if not has_ended(state):
            return RunStatus(state=state, is_paused=await _is_paused(request, run.dag_id))
        failed = (await _call(request, "GET", f"{path}/taskInstances", params={"state": "failed"}))["task_instances"]
        failures = {task["task_id"]: await xcom(task["task_id"], ERROR_XCOM) or "it was stopped" for task in failed}
        failures.pop(WATCHER_TASK, None)
        report = await xcom("report", "return_value") if run.dag_id in _REPORTING else None
        return RunStatus(state=state, failures=failures, report=report)

    async def latest_runs(self, request: Request, dag_id: str, limit: int) -> PastRuns:
        path = f"/api/v2/dags/{dag_id}/dagRuns"

        async def tasks_under_way(run_id: str) -> dict[str, str]:
            wanted = {"state": ["scheduled", "queued", "running", "up_for_retry"]}
            found = await _call(request, "GET", f"{path}/{quote(run_id, safe='')}/taskInstances", params=wanted)
            return {task["task_id"]: task["state"] for task in found["task_instances"]}

        listed = (await _call(request, "GET", path, params={"order_by": "-id", "limit": limit}))["dag_runs"]
        # A run that skips its work succeeds, and only its `report` says otherwise.
        wanted = {"task_id": "report", "state": "skipped", "order_by": "-run_after", "limit": limit}
        reports = await _call(request, "GET", f"{path}/~/taskInstances", params=wanted)
        skipped = {task["dag_run_id"] for task in reports["task_instances"]}
        runs = [
            PastRun(
                dag_id=dag_id,
                run_id=run["dag_run_id"],
                state="skipped" if run["state"] == "success" and run["dag_run_id"] in skipped else run["state"],
                due_at=run["run_after"],
                ended_at=run["end_date"],
                user=run["triggering_user_name"],
                conf=run["conf"] or {},
                tasks=await tasks_under_way(run["dag_run_id"]) if run["state"] == "running" else {},
            )
            for run in listed
        ]
        return PastRuns(is_paused=await _is_paused(request, dag_id), runs=runs)


async def _is_paused(request: Request, dag_id: str) -> bool:
    """Airflow takes a run of a paused DAG, and leaves it queued without a word."""
    return (await _call(request, "GET", f"/api/v2/dags/{dag_id}"))["is_paused"]


async def _call(request: Request, method: str, path: str, **options: Any) -> Any:
    """Through Airflow's public API with the caller's token, so that its checks and audit log apply."""
    transport = httpx.ASGITransport(request.scope[AIRFLOW_APP], raise_app_exceptions=False)
    headers = {"Authorization": f"Bearer {request.state.caller.token}"}
    async with httpx.AsyncClient(
        transport=transport, base_url=f"http://{request.url.netloc}", headers=headers
    ) as client:
        answer = await client.request(method, path, **options)
    if answer.is_server_error:
        raise TransientError(f"Airflow answered {answer.status_code}; try again")
    if answer.is_error:
        raise HTTPException(answer.status_code, f"Airflow refused: {answer.json().get('detail')}")
    return answer.json()
