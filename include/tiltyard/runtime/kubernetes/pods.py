"""Finding and removing pods."""

import time
from collections.abc import Mapping
from datetime import datetime

from tiltyard.errors import TransientError
from tiltyard.runtime.kubernetes import labels
from tiltyard.runtime.kubernetes.api import KubernetesApi
from tiltyard.runtime.kubernetes.diagnosis import created

_REMOVAL_SECONDS = 120


class StepPods:
    def __init__(self, api: KubernetesApi, installation: str) -> None:
        self._api, self._ours = api, {labels.INSTALLATION: installation}

    def existing(self) -> dict[str, datetime]:
        """The keys of the runs that have pods, each with the time of its newest."""
        pods = sorted(self._api.find("pods", self._ours), key=created)
        return {run: created(pod) for pod in pods if (run := pod["metadata"]["labels"].get(labels.RUN))}

    def remove(self, run_key: str) -> None:
        remove_pods(self._api, self._ours | {labels.RUN: run_key})


def remove_pods(api: KubernetesApi, selector: Mapping[str, str]) -> None:
    """Return once they are gone, because until then they hold their GPUs and may still write."""
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while pods := api.find("pods", selector):
        if time.monotonic() > deadline:
            raise TransientError(
                f"pod {pods[0]['metadata']['name']} is still there {_REMOVAL_SECONDS} s after deletion"
            )
        for metadata in (pod["metadata"] for pod in pods):
            if "deletionTimestamp" not in metadata:
                api.delete("pods", metadata["name"])
        time.sleep(0.5)


def await_at_most(api: KubernetesApi, selector: Mapping[str, str], count: int) -> None:
    """A pod that has failed is kept to be looked at, and holds no GPU."""
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while sum(pod["status"]["phase"] != "Failed" for pod in api.find("pods", selector)) > count:
        if time.monotonic() > deadline:
            raise TransientError(f"more than {count} pods are still there after {_REMOVAL_SECONDS} s")
        time.sleep(0.5)
