"""# Keep the servers as they should be

A trigger looks at every deployment each second. It stores what runs, and decides how many replicas the load needs.
When the two differ, it starts a run, which restarts a dead or hung server, adds or drains replicas, or wakes an idle
model or puts one to sleep. A run that is triggered by hand tends every deployment.

While this DAG is paused, what runs keeps serving, but only `tiltyard_reconcile` repairs it, and no load adds a replica.
"""

from airflow.sdk import DAG, task

from tiltyard import assets
from tiltyard.orchestration.context import current_run
from tiltyard.orchestration.defaults import dag_defaults
from tiltyard.orchestration.fleet import FLEET_NEEDS_WORK, deployments_asked_for
from tiltyard.orchestration.publishing import publishes
from tiltyard.pipeline.reconcile import tend_fleet


# Someone's chat may be waiting, so it goes before all other tasks.
@task(priority_weight=1000, **publishes(assets.DEACTIVATED))
def tend() -> None:
    with current_run() as (platform, _):
        tend_fleet(platform, deployments_asked_for())


with DAG(**dag_defaults("fleet", __doc__, announces_failures=True, schedule=[FLEET_NEEDS_WORK])) as dag:
    tend()
