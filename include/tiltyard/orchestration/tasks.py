"""The DAGs' building blocks: defaults stated once, and pipeline functions as tasks."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.providers.standard.operators.python import PythonOperator, ShortCircuitOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, BaseOperator, get_current_context

from tiltyard.errors import InputError, TiltyardError
from tiltyard.orchestration.context import running
from tiltyard.orchestration.notifying import announce_task_failure, send_notices
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.submission.runs import Run, RunRef, dag_id

# With no logical date, runs triggered in the same instant cannot collide. With a fixed run id, a retry is harmless.
TRIGGER_ONCE: dict[str, Any] = {
    "logical_date": None,
    "skip_when_already_exists": True,
    "openlineage_inject_parent_info": False,
}


def tiltyard_dag(name: str, doc: str | None, *, announces_failures: bool = False, **options: Any) -> DAG:
    defaults: dict[str, Any] = {
        "schedule": None,
        "start_date": datetime(2026, 1, 1, tzinfo=UTC),
        "catchup": False,
        "is_paused_upon_creation": False,
        # A run that waits in line counts as active, and must never keep a teardown from starting.
        "max_active_runs": 10_000,
        "tags": ["tiltyard"],
        "default_args": {
            "owner": "tiltyard",
            "retries": 2,
            "retry_delay": timedelta(seconds=10),
            "execution_timeout": timedelta(minutes=30),
            "on_failure_callback": announce_task_failure if announces_failures else None,
        },
    }
    description = (doc or "").strip().partition("\n")[0].removeprefix("# ")
    return DAG(dag_id(name), description=description, doc_md=doc, **defaults | options)


def run_task(task_id: str, work: Callable[[Platform, Run], Any], *, gate: bool = False, **options: Any) -> BaseOperator:
    """A task that is given the platform and the run. When a gate returns False, the tasks after it are skipped."""

    def call() -> Any:
        with running(get_current_context()) as (platform, run):
            return work(platform, run)

    operator = ShortCircuitOperator if gate else PythonOperator
    return operator(task_id=task_id, python_callable=call, **options)


def job_task(task_id: str, work: Callable[..., Any], *inputs: Any, **options: Any) -> BaseOperator:
    """A task that is given the run's job, and then the outputs of earlier tasks."""

    def call(*values: Any) -> Any:
        with running(get_current_context()) as (platform, run):
            return work(Job.of(platform, run), *values)

    return PythonOperator(task_id=task_id, python_callable=call, op_args=list(inputs), **options)


def final_task(task_id: str, work: Callable[[Job], None]) -> BaseOperator:
    """A teardown task: it runs after a failure too, and after someone marks the run failed."""

    def if_there_is_a_record(platform: Platform, run: Run) -> None:
        with suppress(InputError):
            work(Job.of(platform, run))
        send_notices(platform)

    return run_task(task_id, if_there_is_a_record, retries=5).as_teardown()


def notify_task() -> BaseOperator:
    """Sends the notices that no run's last task has. It fails when the notifier does, so that this is seen."""

    def send(platform: Platform, _: Run) -> None:
        if not send_notices(platform):
            raise TiltyardError(f"the notifier {platform.settings.notifier} failed; its notices are kept")

    return run_task("notify", send, on_failure_callback=None)


def trigger_follow_up(name: str) -> BaseOperator:
    """Start a DAG on the submission that has just gone live."""
    return TriggerDagRunOperator(
        task_id=f"trigger_{name}",
        trigger_dag_id=dag_id(name),
        trigger_run_id="{{ ti.xcom_pull('go_live') }}",
        conf={"submission_id": "{{ ti.xcom_pull('admit') }}"},
        **TRIGGER_ONCE,
    )


def is_unfinished(run: RunRef) -> bool:
    task_instance = get_current_context()["ti"]
    return task_instance.get_dr_count(run.dag_id, run_ids=[run.run_id], states=["queued", "running"]) > 0
