"""The task group that takes a submission live, in `tiltyard_submission` and in a redeploy."""

from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator, chain, task, task_group

from tiltyard.orchestration.context import current_job
from tiltyard.orchestration.pools import STEP_POOL
from tiltyard.orchestration.process_step import StepProcessOperator
from tiltyard.orchestration.waiting import WaitInLine
from tiltyard.pipeline.deployments.deploy import Deploy
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.rollout.quantize import Quantize
from tiltyard.pipeline.step import Step, pod_start_allowance
from tiltyard.settings import load_settings

_LONGEST_TRANSFER = timedelta(hours=24)


@task_group(prefix_group_id=False)
def rollout(submission_id: Any, *, is_redeploy: bool = False) -> None:
    """A redeploy serves an artifact that is made and has been checked."""
    room = WaitInLine(task_id="wait_for_room", purpose="server", submission_id=submission_id)
    if is_redeploy:
        chain(room, step_operator(Deploy, submission_id), go_live(submission_id))
    else:
        chain(
            room,
            step_operator(Quantize, submission_id),
            step_operator(Deploy, submission_id),
            WaitInLine(task_id="wait_for_turn", purpose="stress_check", submission_id=submission_id),
            stress_check(submission_id),
            go_live(submission_id),
        )


@task
def stress_check(submission_id: str) -> None:
    with current_job(submission_id) as job:
        going_live.stress_check(job)


@task
def go_live(submission_id: str) -> str:
    with current_job(submission_id) as job:
        return going_live.go_live(job)


def step_operator(step: type[Step], submission_id: Any) -> BaseOperator:
    """A KubernetesPodOperator on a cluster. On one machine, the same program runs as a child process."""
    settings = load_settings()
    limit = timedelta(seconds=step.time_limit(settings) + pod_start_allowance(settings))
    options: dict[str, Any] = {"task_id": step.name, "pool": STEP_POOL, "retries": settings.step_retries}
    options |= {"step": step, "submission_id": submission_id}
    if settings.runtime == "process":
        return StepProcessOperator(execution_timeout=limit, **options)

    # The provider takes seconds to import, and every task parses its DAG again.
    from tiltyard.orchestration.pod_step import StepPodOperator, pod_options

    return StepPodOperator(execution_timeout=limit + _LONGEST_TRANSFER, **options, **pod_options(settings))
