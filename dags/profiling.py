"""# Measure a live model's latency and throughput

A second server, the profiler, takes the load, so that users' chats neither disturb the numbers nor suffer from them.
Without a list of batch sizes, the sweep searches for the one at which mean latency reaches the target.
The record gets `latencies`, `throughput_3p7s` with its interval, the hardware, and `profile_regression` if the model
has become slower since its last profile. The profiler is removed whatever happens.

A provider's model is measured where it is, and only in a run that someone triggers, as that costs money.
"""

from datetime import timedelta
from functools import partial
from typing import Any

from airflow.sdk import DAG, chain, task

from tiltyard import assets
from tiltyard.orchestration.context import current_job, current_run, end_run
from tiltyard.orchestration.defaults import CONF_SUBMISSION_ID, dag_defaults
from tiltyard.orchestration.forms import form_of
from tiltyard.orchestration.publishing import publishes
from tiltyard.orchestration.rollout import WaitInLine
from tiltyard.orchestration.steps import step_operator
from tiltyard.pipeline.deployments.deploy import DeployProfiler
from tiltyard.pipeline.scores import profiling, scoring
from tiltyard.submission.confs import ProfilingConf


@task.short_circuit
def begin() -> bool:
    with current_run() as (platform, run):
        return profiling.begin(platform, run)


@task(execution_timeout=timedelta(hours=4), multiple_outputs=False)
def sweep(submission_id: str) -> dict[str, Any]:
    with current_job(submission_id) as job:
        return profiling.measure(job)


@task
def record(submission_id: str, profile: Any) -> None:
    with current_job(submission_id) as job:
        profiling.record_profile(job, profile)


@task(retries=5, **publishes(assets.SCORED))
def remove_profiler() -> None:
    end_run(partial(scoring.settle, kind="profiling"))


with DAG(**dag_defaults("profiling", __doc__), params=form_of(ProfilingConf)) as dag:
    chain(
        begin(),
        WaitInLine(task_id="wait_for_room", purpose="profiler", submission_id=CONF_SUBMISSION_ID),
        step_operator(DeployProfiler, CONF_SUBMISSION_ID),
        profile := sweep(CONF_SUBMISSION_ID),
        record(CONF_SUBMISSION_ID, profile),
        remove_profiler().as_teardown(),
    )
