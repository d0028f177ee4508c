"""# Fight battles that a model judges

Live models answer the same conversations, and the judge of the `battle_judge` setting picks the better reply. The run
goes in rounds until the model's case is clear or the budget is spent; a retry goes on where it stopped. Without a
`submission_id` it covers the whole field. These votes are marked as a judge's, and are rated apart from people's.
"""

from datetime import timedelta

from airflow.sdk import chain

from tiltyard.orchestration.forms import battles_form
from tiltyard.orchestration.pools import SCORING_POOL
from tiltyard.orchestration.tasks import run_task, tiltyard_dag
from tiltyard.pipeline.judged_battles import begin, fight_as_asked

with tiltyard_dag("battles", __doc__, params=battles_form(), announces_failures=True) as dag:
    # A newcomer's family-friendly score shares the pool, and is the quicker of the two.
    fight = run_task(
        "fight", fight_as_asked, pool=SCORING_POOL, priority_weight=-1, execution_timeout=timedelta(hours=12)
    )
    chain(run_task("begin", begin, gate=True), fight)
