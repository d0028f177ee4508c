"""A step as a task."""

from collections import deque
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator, Context

from tiltyard.errors import TransientError
from tiltyard.orchestration.context import running
from tiltyard.orchestration.pools import STEP_POOL
from tiltyard.pipeline.step import Step, StepProcess, pod_start_allowance
from tiltyard.runtime.servers import LOG_TAIL_LINES
from tiltyard.settings import load_settings

_LONGEST_TRANSFER = timedelta(hours=24)


def step_operator(step: type[Step], submission_id: Any = None) -> BaseOperator:
    """A KubernetesPodOperator on a cluster. On one machine, the same program runs as a child process."""
    settings = load_settings()
    limit = timedelta(seconds=step.time_limit(settings) + pod_start_allowance(settings))
    options: dict[str, Any] = {"task_id": step.name, "pool": STEP_POOL, "retries": settings.step_retries}
    options |= {"step": step, "submission_id": submission_id}
    if settings.runtime == "process":
        return StepProcessOperator(execution_timeout=limit, **options)

    # The provider takes seconds to import, and every task parses its DAG again.
    from tiltyard.orchestration.pod_step import StepPodOperator, pod_options

    return StepPodOperator(execution_timeout=limit + _LONGEST_TRANSFER, **options, **pod_options(settings))


class StepProcessOperator(BaseOperator):
    """A step as a child process of its task, for the platform on one machine."""

    template_fields = ("submission_id",)

    def __init__(self, *, step: type[Step], submission_id: Any, **options: Any) -> None:
        super().__init__(**options)
        self.step, self.submission_id = step, submission_id
        self._process: StepProcess | None = None

    def execute(self, context: Context) -> None:
        with running(context) as (platform, run):
            step = self.step.of(platform, run, self.submission_id)

            output: deque[str] = deque(maxlen=LOG_TAIL_LINES)

            def on_line(line: str) -> None:
                output.append(line)
                if not step.relay(line):
                    self.log.info("%s", line)

            with step.stage():
                if not step.prepare():
                    return
                self._process = StepProcess(platform, step.module, step.prefix, step.environment())
                try:
                    code = self._process.follow(on_line, check=step.require_wanted)
                finally:
                    step.after_process()
                ending = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
                step.finish(TransientError(f"the step's process {ending} and left no result"), list(output))

    def on_kill(self) -> None:
        if self._process:
            self._process.stop()
