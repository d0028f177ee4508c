"""A step as a deferred KubernetesPodOperator task."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from typing import Any, NoReturn

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.triggers.pod import KubernetesPodTrigger
from airflow.sdk import Context
from airflow.triggers.base import TriggerEvent
from kubernetes.client.exceptions import ApiException

from tiltyard.errors import TiltyardError, TransientError
from tiltyard.orchestration.connections import KUBERNETES_CONNECTION
from tiltyard.orchestration.context import running
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.step import Step, SubmissionStep
from tiltyard.runtime.kubernetes.api import Manifest, refusal
from tiltyard.runtime.kubernetes.diagnosis import pod_fault, program_fault
from tiltyard.settings import Settings, load_settings
from tiltyard.submission.runs import Run

_RELAY_SECONDS = 3
# If a task resumes before the worker that deferred it has exited, Airflow takes that exit for a crash and retries it.
_LEAST_WAIT_SECONDS = 15


def pod_options(settings: Settings) -> dict[str, Any]:
    return {
        "kubernetes_conn_id": KUBERNETES_CONNECTION,
        "namespace": settings.namespace,
        "deferrable": True,
        "poll_interval": 1,
        "startup_check_interval_seconds": 1,
        "get_logs": False,  # the provider reads a deferred pod's log in time windows, and loses lines between them
        "schedule_timeout_seconds": settings.schedule_timeout_seconds,
        "startup_timeout_seconds": settings.image_pull_timeout_seconds,
        "termination_message_policy": "FallbackToLogsOnError",
        "log_pod_spec_on_failure": False,
        "retry_exponential_backoff": 2,
        "max_retry_delay": timedelta(minutes=10),
        "durable": False,  # a retry writes a new spec, and replaces any pod of the old one
    }


class StepPodOperator(KubernetesPodOperator):
    """The pod is built in `execute`, after templating, so nothing in it is rendered."""

    template_fields = (*KubernetesPodOperator.template_fields, "submission_id")

    def __init__(self, *, step: type[Step], submission_id: Any, **options: Any) -> None:
        super().__init__(**options)
        self.step, self.submission_id = step, submission_id

    def execute(self, context: Context) -> None:
        with running(context) as (platform, run):
            step = self._step(platform, run)
            assert platform.step_pods is not None
            with step.stage():
                platform.step_pods.remove(run.key)
                if not step.prepare():
                    return
            placement = step.placement()
            self.pod_template_dict = step.pod(platform, placement, run.key, step.prefix)
            # The DAG's limit is for the largest model. The kubelet keeps this one, even when Airflow is down.
            self.active_deadline_seconds = int(step.seconds_allowed(platform.settings, placement))
            self.execution_timeout = timedelta(seconds=self.active_deadline_seconds)
            self.name = f"tiltyard-{step.name.replace('_', '-')}"
            try:
                super().execute(context)
            except ApiException as error:
                raise refusal(error.status, error.body) from None

    def defer(self, *, trigger: Any, **options: Any) -> NoReturn:
        super().defer(trigger=StepPodTrigger(**trigger.serialize()[1]), **options)

    def trigger_reentry(self, context: Context, event: dict[str, Any]) -> None:
        with running(context) as (platform, run):
            step, name = self._step(platform, run), event["name"]
            pod, log = platform.kubernetes.get("pods", name), platform.kubernetes.log(name, self.base_container_name)
            lines = log.lines if log else []
            for line in lines[event.get("lines_shown", 0) :]:
                self.log.info("%s", line)
            step.relay_pod_log(name, lines)
            fault = pod and (pod_fault(pod, self.schedule_timeout_seconds) or _lateness(pod, event))
            if fault:
                platform.kubernetes.delete("pods", name)
            else:
                # This deletes the pod, and raises if it failed. The outcome says why, and better.
                with suppress(Exception):
                    super().trigger_reentry(context, event)
            silence = (pod and program_fault(pod, lines)) or "it was deleted, or its node was lost"
            with step.stage(is_resumed=True):
                step.finish(if_silent=fault or TransientError(f"the pod left no result: {silence}"), output=lines)

    def _step(self, platform: Platform, run: Run) -> Step:
        step = self.step.of(platform, run, self.submission_id)
        # The provider hands these on to the trigger, which is how that finds the submission's log.
        origin = {"dag_id": run.dag_id, "run_id": run.run_id}
        submission_id = step.job.submission_id if isinstance(step, SubmissionStep) else None
        self.trigger_kwargs = {"run": origin, "submission_id": submission_id, "step": step.name}
        return step


def _lateness(pod: Manifest, event: dict[str, Any]) -> TiltyardError | None:
    """A pod that never started was held up by its node or a registry. One that ran out its time would do so again."""
    if event["status"] != "timeout":
        return None
    kind = TransientError if pod.get("status", {}).get("phase") != "Running" else TiltyardError
    return kind(f"the pod ran out of time: {event['message'].strip().splitlines()[-1]}")


class StepPodTrigger(KubernetesPodTrigger):
    """Waits as its parent does, and meanwhile copies the pod's output to the task's log and the submission's."""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", super().serialize()[1]

    async def run(self) -> AsyncIterator[TriggerEvent]:
        relay, earliest = asyncio.create_task(self._relay()), time.monotonic() + _LEAST_WAIT_SECONDS
        try:
            async for event in super().run():
                relay.cancel()
                await asyncio.sleep(earliest - time.monotonic())
                yield event
        finally:
            relay.cancel()

    async def _relay(self) -> None:
        given = self.trigger_kwargs
        platform, submission_id = Platform(load_settings()), given["submission_id"]
        job = Job(platform, Run(**given["run"]), submission_id) if submission_id else None  # a training has none
        try:
            while True:
                await asyncio.sleep(_RELAY_SECONDS)
                # A pod that has not started has no log, and whatever is missed here is copied when the task resumes.
                with suppress(Exception):
                    stamped = await self.hook.read_logs(self.pod_name, self.pod_namespace, self.base_container_name)
                    lines = [line.partition(" ")[2] for line in stamped]
                    for line in lines[given.get("lines_shown", 0) :]:
                        self.log.info("%s", line)
                    given["lines_shown"] = len(lines)  # the parent puts this in its event
                    if job:
                        await asyncio.to_thread(job.relay_pod_log, given["step"], self.pod_name, lines)
        finally:
            platform.db.engine.dispose()
