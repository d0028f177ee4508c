"""A step as a child process of its task, for the platform on one machine."""

from collections import deque
from typing import Any

from airflow.sdk import BaseOperator, Context

from tiltyard.errors import TransientError
from tiltyard.orchestration.context import running
from tiltyard.pipeline.cleanup import clean_up_after
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.step import Step
from tiltyard.runtime.servers import LOG_TAIL_LINES
from tiltyard.runtime.step_process import StepProcess


class StepProcessOperator(BaseOperator):
    template_fields = ("submission_id",)

    def __init__(self, *, step: type[Step], submission_id: Any, **options: Any) -> None:
        super().__init__(**options)
        self.step, self.submission_id = step, submission_id
        self._process: StepProcess | None = None

    def execute(self, context: Context) -> None:
        with running(context) as (platform, run):
            job = Job.of(platform, run, self.submission_id)
            step = self.step(job)

            output: deque[str] = deque(maxlen=LOG_TAIL_LINES)

            def on_line(line: str) -> None:
                output.append(line)
                if not step.relay(line):
                    self.log.info("%s", line)

            with job.stage(step.name, step.opening):
                if not step.prepare():
                    return
                scratch = platform.scratch.local_folder(step.prefix)
                self._process = StepProcess(step.module, step.arguments, step.secrets(), scratch)
                try:
                    code = self._process.follow(on_line, check=job.require_active)
                finally:
                    # When a run is marked failed, its last task may have cleaned up while the step was still writing.
                    if not job.is_active(job.record()):
                        clean_up_after(job)
                ending = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
                step.finish(TransientError(f"the step's process {ending} and left no result"), list(output))

    def on_kill(self) -> None:
        if self._process:
            self._process.stop()
