"""The factories from which 0.1.0 built its DAGs."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from airflow.providers.standard.operators.python import PythonOperator, ShortCircuitOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, BaseOperator, get_current_context
from pydantic_core import to_jsonable_python

from tiltyard.errors import InputError, TiltyardError
from tiltyard.orchestration.context import running
from tiltyard.orchestration.defaults import TRIGGER_ONCE, dag_defaults
from tiltyard.orchestration.notifying import send_notices
from tiltyard.orchestration.process_step import StepProcessOperator
from tiltyard.orchestration.rollout import step_operator
from tiltyard.pipeline.arena.sweep import Sweep
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.released.wrappers import STEPS
from tiltyard.submission.runs import Run, dag_id


def tiltyard_dag(name: str, doc: str | None, *, announces_failures: bool = False, **options: Any) -> DAG:
    return DAG(**dag_defaults(name, doc, announces_failures=announces_failures, **options))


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


def sweep_task(part: Callable[[Sweep], Any], **options: Any) -> BaseOperator:
    """It runs even if the part before it failed, so that one outage does not stop the rest."""
    return run_task(
        part.__name__,
        lambda platform, run: to_jsonable_python(part(Sweep.of(platform, run))),
        trigger_rule="all_done",
        **options,
    )


def report(sweep: Sweep) -> dict[str, Any]:
    pull = get_current_context()["ti"].xcom_pull
    decisions = [
        decision for task in ("deactivate", "tear_down", "reprofile") for decision in pull(task_ids=task) or []
    ]
    return {"dry_run": sweep.dry_run, "decisions": decisions, "warnings": sweep.lag_warnings()}


def step_task(name: str) -> BaseOperator:
    return step_operator(STEPS[name], None)


class SubprocessStep(StepProcessOperator):
    def __init__(self, **options: Any) -> None:
        options |= {"step": STEPS[options["task_id"]], "submission_id": None}
        super().__init__(**options)
