"""# Is the new model better than the old one?

`new` and `old` answer the conversations of the `dataset` before the `judge`, until a test that holds under repeated
looks can decide or `battles` are fought. With 0 battles, the stored votes decide and no judge is needed. The data set's
expectations are checked either way. Family-friendly scores that either lacks are started, and waited for.

With the judge `people`, the battles wait on the console's Vote page, for three days at most. Those that are left are
then withdrawn, also after a failure.

`report` returns the verdict: `better`, `no_worse` (by `margin` points), `worse` or `undecided`, with `blocked_by`. A
model is `worse` if it has regressions, is much slower, or is clearly less family-friendly, with or without provocation.
The run succeeds whatever the verdict is, and fails if the judge does.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, chain, task

from tiltyard import assets
from tiltyard.orchestration.context import current_run, fail_if_stopped, is_paused
from tiltyard.orchestration.defaults import TRIGGER_ONCE, dag_defaults
from tiltyard.orchestration.forms import form_of
from tiltyard.orchestration.pools import SCORING_POOL
from tiltyard.orchestration.publishing import publishes
from tiltyard.orchestration.voting import AwaitVotes
from tiltyard.pipeline.ranking import compare
from tiltyard.pipeline.scores import like_scores
from tiltyard.submission.votes.study import CompareConf


@task.short_circuit(ignore_downstream_trigger_rules=False)
def needs_judge() -> bool:
    with current_run() as (platform, run):
        return compare.needs_judge(platform, run)


@task
def scores_to_start() -> list[dict[str, Any]]:
    with current_run() as (platform, run):
        return like_scores.scores_to_start(platform, compare.sides(platform, run))


@task.sensor(mode="reschedule", poke_interval=10, timeout=12 * 3600, soft_fail=True, trigger_rule="none_failed")
def await_scores() -> bool:
    """A score that does not come is named in the verdict."""
    with current_run() as (platform, run):
        return all(map(is_paused, like_scores.awaited_scores(platform, compare.sides(platform, run))))


@task.short_circuit(ignore_downstream_trigger_rules=False, pool=SCORING_POOL, execution_timeout=timedelta(hours=6))
def fight() -> bool:
    with current_run() as (platform, run):
        return compare.fight(platform, run)


@task(retries=5)
def withdraw_queue() -> None:
    with current_run() as (platform, run):
        compare.withdraw_queue(platform, run)
        fail_if_stopped(run)


@task(trigger_rule="none_failed", multiple_outputs=False, **publishes(assets.COMPARED))
def report() -> dict[str, Any]:
    with current_run() as (platform, run):
        return compare.report(platform, run).model_dump(mode="json")


with DAG(**dag_defaults("compare", __doc__), params=form_of(CompareConf)) as dag:
    start_score = TriggerDagRunOperator.partial(task_id="start_score", **TRIGGER_ONCE).expand_kwargs(scores_to_start())
    votes = AwaitVotes(task_id="await_votes")
    chain(needs_judge(), fight(), votes, scores := await_scores(), report())
    chain(votes, withdraw_queue().as_teardown(on_failure_fail_dagrun=True))
    chain(start_score, scores)
