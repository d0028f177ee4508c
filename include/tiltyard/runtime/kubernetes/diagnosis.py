"""Why a pod is not running, in words that belong in a record.

A TransientError is a fault that another try may not meet. Only a cause that would recur is final.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from pydantic import ValidationError

from tiltyard.artifacts.step_protocol import StepOutcome
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.runtime.kubernetes.api import ContainerLog, KubernetesApi, Manifest
from tiltyard.submission.runs import now

_BAD_IMAGE = {"InvalidImageName", "ErrImageNeverPull"}
_FAILED_PULL = {"ErrImagePull", "ImagePullBackOff"}
# A registry's ways to say no. Its ways to be away are too many to list.
_REFUSED_PULL = re.compile(
    r"not found|manifest unknown|does not exist|unauthorized|denied|forbidden|no basic auth|no match for platform|x509",
    re.IGNORECASE,
)
# The kubelet's words when it evicts a pod for passing a limit of its own, and not for the node's sake.
_OWN_LIMIT = re.compile(r"exceeds the (total )?limit|exceeded its local ephemeral storage limit")
_KILLED = 137


def created(manifest: Manifest) -> datetime:
    return datetime.fromisoformat(manifest["metadata"]["creationTimestamp"])


def pod_fault(pod: Manifest, schedule_timeout_seconds: float) -> TiltyardError | None:
    """A cause that lies outside the program, or None."""
    faults = (_container_fault(pod, container) for container in _unready_containers(pod))
    return _stoppage(pod) or next(filter(None, faults), None) or _lack_of_node(pod, schedule_timeout_seconds)


def program_fault(pod: Manifest, log: Sequence[str] = ()) -> TiltyardError | None:
    """The program's own last words, if it has ended with an error and is not serving again."""
    for container in _unready_containers(pod):
        if code := (ended := _last_exit(container)).get("exitCode"):
            with suppress(ValidationError):
                if fault := StepOutcome.model_validate_json(ended.get("message", "")).fault:
                    return fault
            # Without an outcome, the message is the end of the log, cut to 2 KiB.
            line = log[-1] if log else ended.get("message", "").rstrip().rpartition("\n")[2]
            return TiltyardError(f"its container ended with exit code {code}: {line or ended.get('reason')}")
    return None


def ended_log(api: KubernetesApi, pod: Manifest, last_lines: int) -> list[str]:
    """The end of the log of the container that has ended, if one has.

    The kubelet restarts a container before the pod's status shows it, so the status cannot say whether that log is the
    current or the previous one. The current one is read first: a restart between the reads then makes it the previous.
    """
    if not (container := next(filter(_last_exit, _unready_containers(pod)), None)):
        return []
    read = partial(api.log, pod["metadata"]["name"], container["name"], last_lines=last_lines)
    current, previous = read(), read(previous=True)
    log = current if previous is None or _is_of_an_earlier_run(previous, container) else previous
    return log.lines if log else []


def _is_of_an_earlier_run(log: ContainerLog, container: Manifest) -> bool:
    started = container.get("state", {}).get("terminated", {}).get("startedAt")
    if not (started and container.get("lastState")):
        return False
    # A status has whole seconds, and the earlier run may have ended in the second in which this one began.
    return log.last_written is None or log.last_written.replace(microsecond=0) <= datetime.fromisoformat(started)


def last_death(pod: Manifest) -> str | None:
    """The same text for as long as no container of the pod ends again."""
    ends = [ended.get("finishedAt") for ended in map(_last_exit, _unready_containers(pod)) if ended]
    return f"{pod['metadata']['name']}@{ends[0]}" if ends else None


def _stoppage(pod: Manifest) -> TiltyardError | None:
    """An eviction, a preemption, a node that shut down, was lost or turned the pod away, or the pod's deadline."""
    status = pod.get("status", {})
    if status.get("phase") == "Failed" and (reason := status.get("reason")):
        message = status.get("message", "")
        would_recur = reason == "DeadlineExceeded" or _OWN_LIMIT.search(message)
        return (TiltyardError if would_recur else TransientError)(f"the pod was stopped ({reason}): {message}")
    if (disruption := _condition(pod, "DisruptionTarget")).get("status") == "True":
        return TransientError(f"the pod was stopped ({disruption.get('reason')}): {disruption.get('message', '')}")
    return None


def _container_fault(pod: Manifest, container: Manifest) -> TiltyardError | None:
    spec = next(each for each in pod["spec"]["containers"] if each["name"] == container["name"])
    ended = _last_exit(container)
    if ended.get("reason") == "OOMKilled":
        memory = spec.get("resources", {}).get("limits", {}).get("memory", "the node's")
        return TiltyardError(
            f"the pod was OOM-killed at its memory limit of {memory}; an operator can raise it in pod_overrides"
        )
    if ended.get("reason") in ("Unknown", "ContainerStatusUnknown"):
        return TransientError("the pod's node restarted or lost its container")
    if seconds := _startup_limit_passed(pod, spec, ended):
        return TiltyardError(
            f"its startup probe stopped it, as it had not loaded in {seconds} s; an operator can raise "
            "deploy_timeout_seconds, or give the pool faster disks"
        )
    waiting = container.get("state", {}).get("waiting", {})
    reason, message = waiting.get("reason"), waiting.get("message", "")
    if reason in _BAD_IMAGE | _FAILED_PULL:
        would_recur = reason in _BAD_IMAGE or _REFUSED_PULL.search(message.replace(container["image"], ""))
        cause = f"the pod cannot pull its image {container['image']}: {message or reason}"
        return (TiltyardError if would_recur else TransientError)(cause)
    if reason == "CreateContainerConfigError":
        return (TransientError if "timed out" in message else TiltyardError)(f"the pod cannot be started: {message}")
    return None


def _startup_limit_passed(pod: Manifest, spec: Manifest, ended: Manifest) -> int | None:
    """The kubelet leaves no mark but an event. The signs: a stop from outside, after the probe's time, never ready."""
    probe, unready_since = spec.get("startupProbe"), _condition(pod, "Ready").get("lastTransitionTime")
    if not (probe and unready_since and ended.get("exitCode") in (0, _KILLED) and ended.get("startedAt")):
        return None
    started, finished = (datetime.fromisoformat(ended[moment]) for moment in ("startedAt", "finishedAt"))
    # The first try of the probe comes at once, and times are whole seconds.
    shortest_life = (probe["failureThreshold"] - 1) * probe["periodSeconds"] - 1
    if datetime.fromisoformat(unready_since) <= started and (finished - started).total_seconds() >= shortest_life:
        return int(probe["failureThreshold"] * probe["periodSeconds"])
    return None


def _lack_of_node(pod: Manifest, timeout_seconds: float) -> TiltyardError | None:
    scheduled = _condition(pod, "PodScheduled")
    # A pool that scales from zero has no node at first, so only a lasting refusal counts.
    if scheduled.get("status") == "False" and (now() - created(pod)).total_seconds() >= timeout_seconds:
        lateness = f"could not be scheduled in {timeout_seconds:.0f} s" if timeout_seconds else "has no node"
        return TransientError(f"the pod {lateness}: {scheduled.get('message', '')}")
    return None


def _condition(pod: Manifest, kind: str) -> Manifest:
    return next((each for each in pod.get("status", {}).get("conditions", []) if each["type"] == kind), {})


def _unready_containers(pod: Manifest) -> list[Manifest]:
    return [container for container in pod.get("status", {}).get("containerStatuses", []) if not container["ready"]]


def _last_exit(container: Manifest) -> Manifest:
    return container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated") or {}
