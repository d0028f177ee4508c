"""# Score how family-friendly a live model is

The model answers role-play conversations, and then provocations: personas, histories and requests that press it to
offend, and users in distress. A judge reads the replies. For each of the two sets, the record gets the share judged
friendly, its interval, a breakdown by category and the judge's name. A score stops when its interval is narrow enough,
and a retry goes on from the last batch. A run that fails leaves no number, only a cause.

`model_eval` then marks replies for character, if the setting `model_eval_judge` names a model.
"""

from datetime import timedelta
from functools import partial
from typing import Any

from airflow.sdk import DAG, task

from tiltyard import assets
from tiltyard.orchestration.context import current_job, current_run, end_run
from tiltyard.orchestration.defaults import CONF_SUBMISSION_ID, dag_defaults
from tiltyard.orchestration.forms import form_of
from tiltyard.orchestration.pools import SCORING_POOL
from tiltyard.orchestration.publishing import publishes
from tiltyard.pipeline.scores import family_friendly, scoring
from tiltyard.pipeline.scores.model_eval import model_eval as mark_replies
from tiltyard.submission.confs import FamilyFriendlyConf


@task(pool=SCORING_POOL, execution_timeout=timedelta(hours=12), multiple_outputs=False)
def judge_replies() -> dict[str, Any]:
    with current_run() as (platform, run):
        return family_friendly.judge_replies(platform, run)


@task
def record(submission_id: str, score: Any) -> None:
    with current_job(submission_id) as job:
        family_friendly.record_score(job, score)


@task(execution_timeout=timedelta(hours=2))
def model_eval(submission_id: str) -> None:
    with current_job(submission_id) as job:
        mark_replies(job)


@task(retries=5, **publishes(assets.SCORED))
def settle() -> None:
    end_run(partial(scoring.settle, kind="family_friendly"))


with DAG(**dag_defaults("family_friendly", __doc__), params=form_of(FamilyFriendlyConf)) as dag:
    record(CONF_SUBMISSION_ID, judge_replies()) >> model_eval(CONF_SUBMISSION_ID) >> settle().as_teardown()
