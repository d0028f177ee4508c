"""Runs a step with no task around it: the same program, in the same pod or subprocess."""

import time
import uuid
from collections import deque
from typing import Any

from pydantic import BaseModel

from tiltyard.artifacts.step_protocol import read_outcome, write_spec
from tiltyard.errors import TiltyardError
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.step import StepProcess, SubmissionStep
from tiltyard.runtime.kubernetes.diagnosis import pod_fault, program_fault
from tiltyard.submission.plan import Plan


def run_step_alone(
    platform: Platform, step: type[SubmissionStep], spec: BaseModel, plan: Plan, key: str
) -> dict[str, Any]:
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
        if outcome.fault:
            raise outcome.fault
    except TiltyardError as error:
        raise TiltyardError(f"{step.name}: {error}") from None
    return outcome.result


def _in_a_pod(platform: Platform, step: type[SubmissionStep], plan: Plan, key: str, prefix: str) -> str | None:
    """Returns once it has ended, with its last words if it failed. A fault from outside is raised."""
    pod = step.pod(platform, plan.placement, key, prefix)
    pod["metadata"]["name"] = name = f"tiltyard-{key}-{step.name}-{uuid.uuid4().hex[:8]}"
    pod["spec"]["activeDeadlineSeconds"] = seconds = int(step.seconds_allowed(platform.settings, plan.placement))
    deadline = time.monotonic() + seconds
    platform.kubernetes.create("pods", pod)
    while time.monotonic() < deadline:
        if (current := platform.kubernetes.get("pods", name)) is None:
            raise TiltyardError(f"pod {name} was deleted")
        if fault := pod_fault(current, platform.settings.schedule_timeout_seconds):
            raise fault
        if current.get("status", {}).get("phase") in ("Succeeded", "Failed"):
            return str(fault) if (fault := program_fault(current)) else None
        time.sleep(1)
    raise TiltyardError(f"pod {name} did not end in {seconds} s")


def _in_a_process(platform: Platform, step: type[SubmissionStep], plan: Plan, prefix: str) -> str:
    seconds = step.seconds_allowed(platform.settings, plan.placement)
    deadline, last_line = time.monotonic() + seconds, deque([""], maxlen=1)

    def require_time() -> None:
        if time.monotonic() > deadline:
            raise TiltyardError(f"it did not end in {seconds:.0f} s")

    process = StepProcess(platform, step.module, prefix, step.environment_for(platform, plan))
    return f"exit code {process.follow(last_line.append, require_time)}: {last_line[0]}"
