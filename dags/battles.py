"""# Fight battles that a model judges

Live models answer the same conversations, and the judge of the `battle_judge` setting picks the better reply. The run
goes in rounds until the model's case is clear or the budget is spent; a retry goes on where it stopped. Without a
`submission_id` it covers the whole field. These votes are marked as a judge's, and are rated apart from people's.
"""

from datetime import timedelta

from airflow.sdk import DAG, task

from tiltyard.orchestration.context import current_run
from tiltyard.orchestration.defaults import dag_defaults
from tiltyard.orchestration.forms import form_of
from tiltyard.orchestration.pools import SCORING_POOL
from tiltyard.pipeline.ranking import judged_battles
from tiltyard.submission.confs import BattlesConf


@task.short_circuit
def begin() -> bool:
    with current_run() as (platform, run):
        return judged_battles.begin(platform, run)


# A newcomer's family-friendly score shares the pool, and is the quicker of the two.
@task(pool=SCORING_POOL, priority_weight=-1, execution_timeout=timedelta(hours=12))
def fight() -> int:
    with current_run() as (platform, run):
        return judged_battles.fight_as_asked(platform, run)


with DAG(**dag_defaults("battles", __doc__, announces_failures=True), params=form_of(BattlesConf)) as dag:
    begin() >> fight()
