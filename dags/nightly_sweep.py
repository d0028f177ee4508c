"""# Take the underperformers off the GPUs

Fights the judged battles that decisions are waiting on, rates every model, and deactivates those that are confidently
outside the best `keep_top`. Then it tears down what has been inactive for long, profiles stale models again, and
trains the learned judge if enough votes are new.

A protected model, one that an alias or a blend holds and the last live model are never touched. `report` returns each
decision with its numbers, and why the others stay. With `dry_run` nothing changes. A night that was missed is skipped,
and so is a backfill.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, chain, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException
from pydantic_core import to_jsonable_python

from tiltyard import assets
from tiltyard.orchestration.context import current_run
from tiltyard.orchestration.defaults import TRIGGER_ONCE, dag_defaults
from tiltyard.orchestration.forms import form_of
from tiltyard.orchestration.pools import SCORING_POOL
from tiltyard.orchestration.publishing import publishes
from tiltyard.pipeline.ranking.sweep import Sweep
from tiltyard.settings import load_settings
from tiltyard.submission.confs import SweepConf
from tiltyard.submission.runs import WATCHER_TASK


def carry_out(part: Callable[[Sweep], Any]) -> Any:
    with current_run() as (platform, run):
        return to_jsonable_python(part(Sweep.of(platform, run)))


def decided(*parts: str) -> list[Any]:
    """Pulled, and not passed as arguments, since a part that failed has returned nothing."""
    return [decision for part in parts for decision in get_current_context()["ti"].xcom_pull(part) or []]


@task.short_circuit
def is_on_time() -> bool:
    return carry_out(lambda sweep: sweep.is_on_time(get_current_context()["dag_run"].run_type))


@task.short_circuit(ignore_downstream_trigger_rules=False)
def has_battles() -> bool:
    """Without any, there is no reason to wait for a scoring slot."""
    return carry_out(lambda sweep: sweep.has_battles)


@task(pool=SCORING_POOL, execution_timeout=timedelta(hours=6), retries=1)
def battles() -> None:
    carry_out(Sweep.battles)


@task(trigger_rule="all_done")
def rate() -> None:
    carry_out(Sweep.rate)


@task(trigger_rule="all_done", **publishes(assets.DEACTIVATED))
def deactivate() -> list[Any]:
    return carry_out(Sweep.deactivate)


@task(trigger_rule="all_done")
def tear_down() -> list[Any]:
    return carry_out(Sweep.tear_down)


@task(trigger_rule="all_done")
def reprofile() -> list[Any]:
    leaving = [each["submission_id"] for each in decided("deactivate") if each["action"] == "deactivate"]
    return carry_out(lambda sweep: sweep.reprofile(leaving))


@task(trigger_rule="all_done")
def profiles_to_start() -> list[Any]:
    return carry_out(Sweep.profiles_to_start)


@task(trigger_rule="all_done")
def training_to_start() -> list[Any]:
    return carry_out(Sweep.training_to_start)


@task(trigger_rule="all_done", multiple_outputs=False)
def report() -> dict[str, Any]:
    return carry_out(lambda sweep: sweep.report(decided("deactivate", "tear_down", "reprofile")))


@task(task_id=WATCHER_TASK, trigger_rule="one_failed", on_failure_callback=None)
def fail_the_run() -> None:
    """Airflow takes a run's state from its last tasks, and those run whatever has failed."""
    raise AirflowFailException("a part of the sweep failed")


nightly = {"schedule": load_settings().sweep_schedule or None, "max_active_runs": 1}

with DAG(
    **dag_defaults("nightly_sweep", __doc__, announces_failures=True, **nightly), params=form_of(SweepConf)
) as dag:
    # Each part runs even if the one before it failed, so that one outage does not stop the rest.
    parts = [battles(), rate(), deactivate(), tear_down(), reprofile()]
    chain(is_on_time(), has_battles(), *parts, [stale := profiles_to_start(), due := training_to_start(), report()])
    TriggerDagRunOperator.partial(task_id="start_profile", **TRIGGER_ONCE).expand_kwargs(stale)
    TriggerDagRunOperator.partial(task_id="start_training", **TRIGGER_ONCE).expand_kwargs(due)
    chain(parts, fail_the_run())
