"""The real Airflow, reached from one of its tasks or triggers, which have no token for its REST API."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import TriggerDagRun
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from airflow.sdk.execution_time.xcom import XCom
from anyio import to_thread
from starlette.requests import Request

from tiltyard.console import NO_TOKEN
from tiltyard.console.access import Caller, RunStatus
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.polling import has_ended
from tiltyard.submission.runs import ERROR_XCOM, RunRef, paused_in_words


class TaskSdkAirflow:
    """No socket leads here, and a DAG's code could open the records itself. So it simply names its user."""

    async def identify(self, token: str) -> Caller:
        return Caller(unquote(token.removeprefix(NO_TOKEN)), token, may_read=True, may_submit=True)

    async def trigger(self, request: Request, run: RunRef, conf: dict[str, Any]) -> None:
        await to_thread.run_sync(_trigger, run, conf)

    async def run_status(self, request: Request, run: RunRef) -> RunStatus:
        return await to_thread.run_sync(_run_status, run)


@contextmanager
def _asking_airflow() -> Iterator[None]:
    """A wait must outlast a restart of the API server, through which the SDK goes."""
    try:
        yield
    except AirflowRuntimeError as error:
        detail = error.error.detail or {}
        if (detail.get("status_code") or 500) < 500:
            raise TiltyardError(f"Airflow refused: {detail.get('detail')}") from None
        raise TransientError(f"Airflow does not answer: {detail.get('message')}") from None


@_asking_airflow()
def _trigger(run: RunRef, conf: dict[str, Any]) -> None:
    """Airflow gives the new run the user who triggered the calling one, and leaves a run that exists as it is."""
    if RuntimeTaskInstance.get_dag(run.dag_id).is_paused:
        raise InputError(f"nothing was started, as {paused_in_words(run)}")
    # What TriggerDagRunOperator sends. Its own way, an exception, would end the task.
    task_runner.SUPERVISOR_COMMS.send(TriggerDagRun(dag_id=run.dag_id, run_id=run.run_id, conf=conf))


@_asking_airflow()
def _run_status(run: RunRef) -> RunStatus:
    """A trigger may not ask whether a DAG is paused."""

    def xcom(task_id: str, key: str) -> Any:
        return XCom.get_one(key=key, dag_id=run.dag_id, task_id=task_id, run_id=run.run_id)

    if not has_ended(state := RuntimeTaskInstance.get_dagrun_state(run.dag_id, run.run_id)):
        return RunStatus(state=state)
    tasks = RuntimeTaskInstance.get_task_states(run.dag_id, run_ids=[run.run_id]).get(run.run_id, {})
    failures = {task: xcom(task, ERROR_XCOM) or "it was stopped" for task, ended in tasks.items() if ended == "failed"}
    return RunStatus(
        state=state, failures=failures, report=xcom("report", "return_value") if "report" in tasks else None
    )
