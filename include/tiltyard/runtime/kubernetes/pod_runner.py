"""Runs a step's pod from outside Airflow."""

import time

from tiltyard.errors import TiltyardError
from tiltyard.runtime.kubernetes.api import KubernetesApi, Manifest
from tiltyard.runtime.kubernetes.diagnosis import pod_fault, program_fault

_POLL_SECONDS = 1


def run_pod(api: KubernetesApi, pod: Manifest, schedule_timeout_seconds: float, seconds: float) -> str | None:
    """Return once it has ended, with its last words if it failed. A fault from outside is raised. It is not removed."""
    name, deadline = pod["metadata"]["name"], time.monotonic() + seconds
    api.create("pods", pod | {"spec": pod["spec"] | {"activeDeadlineSeconds": int(seconds)}})
    while time.monotonic() < deadline:
        if (current := api.get("pods", name)) is None:
            raise TiltyardError(f"pod {name} was deleted")
        if fault := pod_fault(current, schedule_timeout_seconds):
            raise fault
        if current.get("status", {}).get("phase") in ("Succeeded", "Failed"):
            return str(fault) if (fault := program_fault(current)) else None
        time.sleep(_POLL_SECONDS)
    raise TiltyardError(f"pod {name} did not end in {seconds:.0f} s")
