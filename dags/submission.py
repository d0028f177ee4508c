"""# Take a model from its repo to a live server

Give `model_repo`, or `provider` and `provider_model`; everything else has a default.

The run checks the repo, waits for room, places the model on a deployment, quantizes it, deploys it, stress-checks it
and starts its scores and battles. A variant or a LoRA adapter of a checkpoint that is live already joins that server.
A provider's model needs no room, and goes straight to its stress check.

`admit` returns the submission id. If a stage fails, `settle` marks the record `failed` with the stage and the cause,
and removes the server and any partial artifact.
"""

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, chain, task

from tiltyard.orchestration.context import current_run, end_run
from tiltyard.orchestration.defaults import TRIGGER_ONCE, dag_defaults
from tiltyard.orchestration.forms import submission_form
from tiltyard.orchestration.rollout import rollout
from tiltyard.pipeline.rollout import admit as admission
from tiltyard.pipeline.rollout import going_live
from tiltyard.submission.runs import dag_id


@task
def admit() -> str:
    with current_run() as (platform, run):
        return admission.admit(platform, run)


@task(retries=5)
def settle() -> None:
    end_run(going_live.settle)


with DAG(**dag_defaults("submission", __doc__), params=submission_form()) as dag:
    submission_id = admit()
    live = rollout(submission_id)
    follow_ups = [
        TriggerDagRunOperator(
            task_id=f"trigger_{name}",
            trigger_dag_id=dag_id(name),
            trigger_run_id="{{ ti.xcom_pull('go_live') }}",
            conf={"submission_id": submission_id},
            **TRIGGER_ONCE,
        )
        for name in ("profiling", "family_friendly", "battles")
    ]
    chain(live, follow_ups, settle().as_teardown())
