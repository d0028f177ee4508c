"""# Take the underperformers off the GPUs

Fights the judged battles that decisions are waiting on, rates every model, and deactivates those that are confidently
outside the best `keep_top`. Then it tears down what has been inactive for long, and profiles stale models again.

A protected model, a live blend's member and the last live model are never touched. `report` returns each decision with
its numbers. With `dry_run` nothing changes.
"""

from datetime import timedelta

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import chain

from tiltyard.orchestration.forms import sweep_form
from tiltyard.orchestration.pools import SCORING_POOL
from tiltyard.orchestration.sweep import report, sweep_task
from tiltyard.orchestration.tasks import TRIGGER_ONCE, tiltyard_dag
from tiltyard.pipeline.sweep import Sweep
from tiltyard.settings import load_settings

settings = load_settings()

with tiltyard_dag(
    "nightly_sweep",
    __doc__,
    params=sweep_form(),
    schedule=settings.sweep_schedule or None,
    max_active_runs=1,
    announces_failures=True,
) as dag:
    # Without a judge there is nothing to load, and no reason to wait behind the scores.
    pool = SCORING_POOL if settings.battle_judge else "default_pool"
    chain(
        sweep_task(Sweep.battles, pool=pool, execution_timeout=timedelta(hours=6), retries=1),
        sweep_task(Sweep.rate),
        sweep_task(Sweep.deactivate),
        sweep_task(Sweep.tear_down),
        sweep_task(Sweep.reprofile),
        [stale := sweep_task(Sweep.profiles_to_start), sweep_task(report)],
    )
    TriggerDagRunOperator.partial(task_id="start_profile", **TRIGGER_ONCE).expand_kwargs(stale.output)
