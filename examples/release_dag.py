"""# Release a checkpoint

Submits the checkpoint, and compares it with `production` on a data set. If it passes and a person approves, it serves
a tenth of the users for a while, and then all of them. A checkpoint that is turned down at any step is deactivated.
"""

from datetime import timedelta

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Param, chain, get_current_context, task

from tiltyard.hooks import TiltyardHook
from tiltyard.operators import TiltyardCompareOperator, TiltyardPromoteOperator, TiltyardSubmitOperator

with DAG(
    "release_checkpoint",
    doc_md=__doc__,
    is_paused_upon_creation=False,
    max_active_runs=1,  # an alias has one canary
    render_template_as_native_obj=True,  # so that an empty param stays None
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
    params={
        "checkpoint": Param(type="string", description="A Hugging Face repo, an absolute folder or an s3:// prefix."),
        "dataset": Param(None, type=["null", "string"], description="A data set's name. Empty: the default set."),
        "judge": Param(None, type=["null", "string"], description="A judge, or people. Empty: the default."),
        "battles": Param(200, type="integer", minimum=1, description="The most battles to fight."),
        "margin": Param(25, type="number", description="Rating points by which it may be worse than production."),
        "canary_minutes": Param(60, type="number", minimum=0, description="How long it serves a tenth of the users."),
    },
):
    # In a training DAG, this is the output of the task that saved the checkpoint.
    submit = TiltyardSubmitOperator(task_id="submit", model_repo="{{ params.checkpoint }}", until="deployed")

    compare = TiltyardCompareOperator(
        task_id="compare",
        new=submit.output,
        old="production",
        dataset="{{ params.dataset }}",
        judge="{{ params.judge }}",
        battles="{{ params.battles }}",
        margin="{{ params.margin }}",
    )

    approve = ApprovalOperator(
        task_id="approve",
        subject="Release {{ ti.xcom_pull('submit') }} to production?",
        body="{% for reason in ti.xcom_pull('compare').reasons %}- {{ reason }}\n{% endfor %}",
    )

    # The gate is asked again at each step, in case `production` has moved since the comparison.
    canary = TiltyardPromoteOperator(
        task_id="canary",
        submission_id=submit.output,
        share=0.1,
        watch_minutes="{{ params.canary_minutes }}",
        if_compared=True,
        margin="{{ params.margin }}",
    )
    promote = TiltyardPromoteOperator(
        task_id="promote", submission_id=submit.output, if_compared=True, margin="{{ params.margin }}"
    )

    @task(trigger_rule="all_skipped")
    def deactivate() -> None:
        """`canary` is skipped when the verdict, the person or the canary's users say no."""
        TiltyardHook().get_conn().deactivate(get_current_context()["ti"].xcom_pull("submit"))

    # `promote` must be a last task, as Airflow takes the run's state from those.
    chain(submit, compare, approve, canary, [promote, deactivate()])
