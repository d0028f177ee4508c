"""# Score how family-friendly a live model is

The model answers role-play conversations and a judge reads the replies. The record gets the share judged friendly,
its interval, a breakdown by category and the judge's name. The run stops when the interval is narrow enough, and a
retry goes on from the last batch. A run that fails leaves no number, only a cause.

`model_eval` then marks replies for character, if the setting `model_eval_judge` names a model.
"""

from datetime import timedelta
from functools import partial

from airflow.sdk import chain

from tiltyard.orchestration.forms import family_friendly_form
from tiltyard.orchestration.pools import SCORING_POOL
from tiltyard.orchestration.tasks import final_task, job_task, run_task, tiltyard_dag
from tiltyard.pipeline import scoring
from tiltyard.pipeline.family_friendly import judge_replies, record_score
from tiltyard.pipeline.model_eval import model_eval

with tiltyard_dag("family_friendly", __doc__, params=family_friendly_form()) as dag:
    chain(
        judged := run_task("judge_replies", judge_replies, pool=SCORING_POOL, execution_timeout=timedelta(hours=12)),
        job_task("record", record_score, judged.output),
        job_task("model_eval", model_eval, execution_timeout=timedelta(hours=2)),
        final_task("settle", partial(scoring.settle, score="family_friendly")),
    )
