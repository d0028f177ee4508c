"""# Make what runs and what is stored agree with the records

- Fails a `pending` record whose run is gone.
- Removes servers, profilers, pods and artifacts of this installation that nothing claims.
- Tends every deployment as `tiltyard_fleet` does, and deactivates a model that its server refuses.
- Starts a score that never arrived again, three times at most.
- Rates the models again if there are new votes, and ends the A/B tests and protections that are due.
- Erases people's texts after `gateway_text_days`, and rolls old traffic up into daily totals.
- Sends the notices and the asset events that are waiting.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, task

from tiltyard import assets
from tiltyard.errors import TiltyardError
from tiltyard.orchestration.context import current_run, is_unfinished, send_notices
from tiltyard.orchestration.defaults import TRIGGER_ONCE, dag_defaults
from tiltyard.orchestration.publishing import publishes
from tiltyard.pipeline.ranking import rating
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.settings import load_settings


@task
def repair() -> None:
    with current_run() as (platform, _):
        Reconciler(platform, is_unfinished).repair()


@task(on_failure_callback=None)
def notify() -> None:
    """It fails when the notifier does, so that this is seen."""
    with current_run() as (platform, _):
        if not send_notices(platform):
            raise TiltyardError(f"the notifier {platform.settings.notifier} failed; its notices are kept")


@task(trigger_rule="all_done", **publishes(*assets.ALL))
def publish() -> None:
    """All of its work is in the arguments above."""


@task
def rate() -> None:
    with current_run() as (platform, _):
        rating.refresh(platform)


@task
def find_missing_scores() -> list[dict[str, Any]]:
    with current_run() as (platform, _):
        return Reconciler(platform, is_unfinished).restart_scores()


interval = timedelta(minutes=load_settings().reconcile_minutes) or None

with DAG(**dag_defaults("reconcile", __doc__, announces_failures=True, schedule=interval, max_active_runs=1)) as dag:
    repair() >> publish()
    notify()
    rate()
    TriggerDagRunOperator.partial(task_id="restart_score", **TRIGGER_ONCE).expand_kwargs(find_missing_scores())
