"""Steps as tasks."""

from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator, Context

from tiltyard.errors import TransientError
from tiltyard.orchestration.context import running
from tiltyard.orchestration.pools import STEP_POOL
from tiltyard.pipeline.cleanup import clean_up_after
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.steps import STEPS, pod_start_allowance
from tiltyard.runtime.subprocess_step import StepProcess
from tiltyard.settings import load_settings


def step_task(name: str) -> BaseOperator:
    """The same task id and the same program, in a pod or in a subprocess."""
    settings = load_settings()
    limit = timedelta(seconds=STEPS[name].time_limit(settings) + pod_start_allowance(settings))
    if settings.runtime == "process":
        return SubprocessStep(task_id=name, pool=STEP_POOL, execution_timeout=limit)
    # The provider takes seconds to import, and every task parses its DAG again.
    from tiltyard.orchestration.pod_step import PodStep, pod_options

    return PodStep(task_id=name, pool=STEP_POOL, execution_timeout=limit, **pod_options(settings))


class SubprocessStep(BaseOperator):
    """Runs the step that its task id names as a child process."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._process: StepProcess | None = None

    def execute(self, context: Context) -> None:
        with running(context) as (platform, run):
            job = Job.of(platform, run)
            step = STEPS[self.task_id](job)

            def on_line(line: str) -> None:
                if not step.relay(line):
                    self.log.info("%s", line)

            with job.stage(step.name, step.opening):
                if not step.prepare():
                    return
                scratch = platform.scratch.local_folder(step.prefix)
                self._process = StepProcess(step.module, step.arguments, step.secrets(), scratch)
                try:
                    code = self._process.follow(on_line, check=job.wanted)
                finally:
                    # When a run is marked failed, its last task may have cleaned up while the step was still writing.
                    if not job.is_wanted(job.record()):
                        clean_up_after(job)
                ending = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
                step.finish(if_silent=TransientError(f"the step's process {ending} and left no result"))

    def on_kill(self) -> None:
        if self._process:
            self._process.stop()
