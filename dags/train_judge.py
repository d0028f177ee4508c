"""# Learn a judge from people's votes

`train` fits a small head on a frozen model, from the stored votes, and from retries and thumbs where they help. It is a
pod on a cluster. The new version is accepted only if, on prompts that it did not train on, it clearly beats a judge of
length alone and is no worse than the version in use.

`report` returns the version, with `accepted` and the `reasons`. The run succeeds either way. It is for operators, and
the nightly sweep starts it when enough votes are new.
"""

from typing import Any

from airflow.sdk import DAG, chain, task, teardown

from tiltyard.orchestration.context import current_run, fail_if_stopped
from tiltyard.orchestration.defaults import dag_defaults
from tiltyard.orchestration.forms import form_of
from tiltyard.orchestration.steps import step_operator
from tiltyard.pipeline.learning import training
from tiltyard.submission.confs import TrainConf


@task(multiple_outputs=False)
def report() -> dict[str, Any]:
    with current_run() as (platform, run):
        return training.report(platform, run).model_dump(mode="json")


@teardown(on_failure_fail_dagrun=True)
def remove_texts() -> None:
    with current_run() as (platform, run):
        training.clean_up(platform, run)
        fail_if_stopped(run)


# One at a time, as each is measured against the last.
with DAG(
    **dag_defaults("train_judge", __doc__, announces_failures=True, max_active_runs=1), params=form_of(TrainConf)
) as dag:
    chain(step_operator(training.Train), [report(), remove_texts()])
