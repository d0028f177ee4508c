"""# Search a model's sampling settings and formats

Each combination of the `space`'s values becomes a variant on the submission's server. They fight before the
`judge`, on the conversations of the `dataset`. The worse half leaves after each round, as does any that is slower than
`max_latency`. By default that is what a comparison with the start would pass.

The winner then meets the start on fresh conversations, and is submitted. `report` returns it with its gain. The other
variants are removed, also after a failure.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, chain, task

from tiltyard.orchestration.context import current_job, current_run, fail_if_stopped
from tiltyard.orchestration.defaults import TRIGGER_ONCE, dag_defaults
from tiltyard.orchestration.forms import form_of
from tiltyard.orchestration.pools import SCORING_POOL
from tiltyard.pipeline.ranking import tune
from tiltyard.submission.votes.study import TuneConf


@task
def check() -> str:
    with current_run() as (platform, run):
        return tune.check(platform, run)


@task(pool=SCORING_POOL, execution_timeout=timedelta(hours=24), retries=1)
def search(submission_id: Any) -> None:
    with current_job(submission_id) as job:
        tune.search(job)


@task(retries=5)
def remove_variants() -> None:
    with current_run() as (platform, run):
        tune.remove_variants(platform, run)
        fail_if_stopped(run)


@task
def winner_to_submit(submission_id: Any) -> list[dict[str, Any]]:
    with current_job(submission_id) as job:
        return tune.winner_to_submit(job)


@task(trigger_rule="none_failed", multiple_outputs=False)
def report() -> dict[str, Any]:
    with current_run() as (platform, run):
        return tune.report(platform, run).model_dump(mode="json")


with DAG(**dag_defaults("tune", __doc__), params=form_of(TuneConf)) as dag:
    start = check()
    removal = remove_variants().as_teardown(on_failure_fail_dagrun=True)
    chain(search(start), [removal, winner := winner_to_submit(start)])
    # `report` gives the cause if the winner's run fails.
    waits = {
        "wait_for_completion": True,
        "deferrable": True,
        "poke_interval": 2,
        "allowed_states": ["success", "failed"],
        "failed_states": [],
    }
    submit = TriggerDagRunOperator.partial(
        task_id="submit_winner", execution_timeout=timedelta(days=30), **waits, **TRIGGER_ONCE
    )
    chain(submit.expand_kwargs(winner), report())
