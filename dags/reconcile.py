"""# Make what runs and what is stored agree with the records

- Fails a `pending` record whose run is gone.
- Removes servers, profilers, pods and artifacts of this installation that nothing claims.
- Restarts a live model's dead server, and deactivates the model if it keeps dying.
- Starts a score that never arrived again, three times at most.
- Rates the models again if there are new votes, and ends the A/B tests that are due.
- Sends the notices that are waiting.
"""

from datetime import timedelta

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator

from tiltyard.orchestration.tasks import TRIGGER_ONCE, is_unfinished, notify_task, run_task, tiltyard_dag
from tiltyard.pipeline.rating import refresh
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.settings import load_settings

interval = timedelta(minutes=load_settings().reconcile_minutes) or None

with tiltyard_dag("reconcile", __doc__, schedule=interval, max_active_runs=1, announces_failures=True) as dag:
    run_task("repair", lambda platform, _: Reconciler(platform, is_unfinished).repair())
    notify_task()
    run_task("rate", lambda platform, _: refresh(platform))
    missing = run_task("find_missing_scores", lambda platform, _: Reconciler(platform, is_unfinished).restart_scores())
    TriggerDagRunOperator.partial(task_id="restart_score", **TRIGGER_ONCE).expand_kwargs(missing.output)
