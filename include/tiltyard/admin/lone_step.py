"""Runs a step with no task around it: the same program, in the same pod or subprocess."""

import time
import uuid
from collections import deque
from typing import Any

from pydantic import BaseModel

from tiltyard.artifacts.step_protocol import read_outcome, write_spec
from tiltyard.errors import TiltyardError
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.step import Step
from tiltyard.runtime.kubernetes.pod_runner import run_pod
from tiltyard.runtime.step_process import StepProcess
from tiltyard.submission.plan import Plan


def run_step_alone(platform: Platform, step: type[Step], spec: BaseModel, plan: Plan, key: str) -> dict[str, Any]:
    """Returns its result. The caller removes the pods and step files that carry this key."""
    prefix = f"steps/{key}/{step.name}"
    try:
        platform.store.prepare()
        write_spec(platform.store, prefix, spec)
        if platform.on_kubernetes:
            ending = _in_a_pod(platform, step, plan, key, prefix)
        else:
            ending = _in_a_process(platform, step, plan, prefix)
        if (outcome := read_outcome(platform.store, prefix)) is None:
            raise TiltyardError(f"it left no result: {ending}")
        if outcome.error is not None:
            raise TiltyardError(outcome.error)
    except TiltyardError as error:
        raise TiltyardError(f"{step.name}: {error}") from None
    return outcome.result


def _in_a_pod(platform: Platform, step: type[Step], plan: Plan, key: str, prefix: str) -> str | None:
    pod = step.pod(platform, plan.placement, key, prefix)
    pod["metadata"]["name"] = f"tiltyard-{key}-{step.name}-{uuid.uuid4().hex[:8]}"
    seconds = step.seconds_allowed(platform.settings, plan.placement)
    return run_pod(platform.kubernetes, pod, platform.settings.schedule_timeout_seconds, seconds)


def _in_a_process(platform: Platform, step: type[Step], plan: Plan, prefix: str) -> str:
    seconds = step.seconds_allowed(platform.settings, plan.placement)
    deadline, last_line = time.monotonic() + seconds, deque([""], maxlen=1)

    def require_time() -> None:
        if time.monotonic() > deadline:
            raise TiltyardError(f"it did not end in {seconds:.0f} s")

    scratch = platform.scratch.local_folder(prefix)
    process = StepProcess(step.module, [platform.store.url, prefix], step.environment(platform, plan), scratch)
    return f"exit code {process.follow(last_line.append, require_time)}: {last_line[0]}"
