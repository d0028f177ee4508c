"""# Measure a live model's latency and throughput

A second server, the profiler, takes the load, so that users' chats neither disturb the numbers nor suffer from them.
Without a list of batch sizes, the sweep searches for the one at which mean latency reaches the target.
The record gets `latencies`, `throughput_3p7s` with its interval, the hardware, and `profile_regression` if the model
has become slower since its last profile. The profiler is removed whatever happens.
"""

from datetime import timedelta
from functools import partial

from airflow.sdk import chain

from tiltyard.orchestration.forms import profiling_form
from tiltyard.orchestration.steps import step_task
from tiltyard.orchestration.tasks import final_task, job_task, run_task, tiltyard_dag
from tiltyard.orchestration.waiting import WaitInLine
from tiltyard.pipeline import profiling, scoring

with tiltyard_dag("profiling", __doc__, params=profiling_form()) as dag:
    chain(
        run_task("begin", profiling.begin, gate=True),
        WaitInLine(task_id="wait_for_room", purpose="profiler"),
        step_task("deploy_profiler"),
        sweep := job_task("sweep", profiling.sweep, execution_timeout=timedelta(hours=4)),
        job_task("record", profiling.record_profile, sweep.output),
        final_task("remove_profiler", partial(scoring.settle, score="profiling")),
    )
