"""# Is the new model better than the old one?

`new` and `old` answer the same conversations before the judge of the `battle_judge` setting, until a test that holds
under repeated looks can decide or `battles` are fought. With 0 battles, the stored votes decide and no judge is needed.

`report` returns the verdict: `better`, `no_worse` (by `margin` points), `worse` or `undecided`. A model that is clearly
less family-friendly or much slower is `worse`. The run succeeds whatever the verdict is.
"""

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, chain, task

from tiltyard.orchestration.context import current_run
from tiltyard.orchestration.defaults import dag_defaults
from tiltyard.orchestration.forms import compare_form
from tiltyard.orchestration.pools import SCORING_POOL
from tiltyard.pipeline.arena import compare


@task.short_circuit(ignore_downstream_trigger_rules=False)
def needs_judge() -> bool:
    with current_run() as (platform, run):
        return compare.needs_judge(platform, run)


@task(pool=SCORING_POOL, execution_timeout=timedelta(hours=6))
def fight() -> None:
    with current_run() as (platform, run):
        compare.fight(platform, run)


@task(trigger_rule="none_failed", multiple_outputs=False)
def report() -> dict[str, Any]:
    with current_run() as (platform, run):
        return compare.report(platform, run).model_dump(mode="json")


with DAG(**dag_defaults("compare", __doc__), params=compare_form()) as dag:
    chain(needs_judge(), fight(), report())
