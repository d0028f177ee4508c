"""# Act on a submission

| Action | Does |
|---|---|
| `protect`, `unprotect` | A protected model cannot be removed. A submitter's protection lasts `protection_days`. |
| `deactivate` | Takes it off its server and keeps the artifact. The last to leave a server removes it. |
| `redeploy` | Serves an inactive model again. If that fails, it goes back to inactive with the cause. |
| `teardown` | Gives up the artifact too. The record stays. |
| `cancel` | Stops a pending submission. |
| `scale` | Sets its range of replicas, or with `replicas` a fixed count for its whole deployment. |
| `promote` | Points an `alias` at it. With a `share` of the users, as a canary. For operators, as are the next two. |
| `rollback` | Ends the alias's canary, or else returns it to its previous model. It needs no submission. |
| `unalias` | Removes the alias. Given its previous model, only lets that go. |

With a `test` name, `protect` starts an A/B test against the `rivals`, and `unprotect` stops it.
What an alias or a live blend needs cannot be deactivated.

Only the submitter or an operator may act. Repeating a finished action succeeds.
"""

from datetime import timedelta

from airflow.sdk import DAG, chain, task

from tiltyard import assets
from tiltyard.orchestration.context import current_run, end_run
from tiltyard.orchestration.defaults import CONF_SUBMISSION_ID, dag_defaults
from tiltyard.orchestration.forms import lifecycle_form
from tiltyard.orchestration.publishing import publishes
from tiltyard.orchestration.rollout import rollout
from tiltyard.pipeline import lifecycle
from tiltyard.pipeline.rollout import going_live


@task.short_circuit(execution_timeout=timedelta(hours=6))  # `scale` waits as long as a first start may take
def act() -> bool:
    """Only a redeploy goes on."""
    with current_run() as (platform, run):
        return lifecycle.act(platform, run)


@task(retries=5, **publishes(assets.PROMOTED, assets.DEACTIVATED))
def settle() -> None:
    end_run(going_live.settle)


with DAG(**dag_defaults("lifecycle", __doc__), params=lifecycle_form()) as dag:
    chain(act(), rollout(CONF_SUBMISSION_ID, is_redeploy=True), settle().as_teardown())
