"""Pods as the kubelet describes them, for the faults that the test cluster cannot be made to have."""

import json
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.runtime.test_manifests import TARGET
from tiltyard.errors import TransientError
from tiltyard.runtime.kubernetes.api import KubernetesApi
from tiltyard.runtime.kubernetes.diagnosis import pod_fault
from tiltyard.runtime.kubernetes.servers import KubernetesServers
from tiltyard.submission.runs import now

START = now().replace(microsecond=0) - timedelta(hours=1)


def at(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


def pod(container=None, **status):
    spec = {"name": "base", "startupProbe": {"periodSeconds": 2, "failureThreshold": 600}}
    containers = (
        [{"name": "base", "image": "registry/denied-not-found:1", "ready": False} | container] if container else []
    )
    metadata = {"name": "pod", "creationTimestamp": at(0)}
    return {"metadata": metadata, "spec": {"containers": [spec]}, "status": {"containerStatuses": containers} | status}


def stopped(reason, message=""):
    return pod({"state": {"terminated": {"exitCode": 137}}}, phase="Failed", reason=reason, message=message)


def pulling(message, reason="ErrImagePull"):
    return pod({"state": {"waiting": {"reason": reason, "message": f'"registry/denied-not-found:1": {message}'}}})


def restarted(unready_since=0, **ended):
    ended = {"exitCode": 0, "startedAt": at(5), "finishedAt": at(1205)} | ended
    conditions = [{"type": "Ready", "status": "False", "lastTransitionTime": at(unready_since)}]
    return pod({"state": {"running": {}}, "lastState": {"terminated": ended}}, conditions=conditions)


PASSING = {
    "node pressure": stopped("Evicted", "The node was low on resource: memory."),
    "shutdown": stopped("Terminated", "Pod was terminated in response to imminent node shutdown."),
    "device plugin": stopped("UnexpectedAdmissionError", "Allocate failed due to no healthy devices present"),
    "lost node": pod(conditions=[{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}]),
    "reboot": restarted(exitCode=255, reason="Unknown"),
    "reset": pulling("read tcp: connection reset by peer"),
    "502": pulling("unexpected status code: 502 Bad Gateway"),
    "bare back-off": pulling("", "ImagePullBackOff"),
    "no node": pod(conditions=[{"type": "PodScheduled", "status": "False", "message": "Insufficient nvidia.com/gpu"}]),
}
FINAL = {
    "OOM-killed": restarted(exitCode=137, reason="OOMKilled"),
    "exceeds the total limit": stopped("Evicted", "Pod ephemeral local storage usage exceeds the total limit"),
    "DeadlineExceeded": stopped("DeadlineExceeded"),
    "not found": pulling("not found"),
    "401 Unauthorized": pulling("401 Unauthorized", "ImagePullBackOff"),
    "its startup probe stopped it, as it had not loaded in 1200 s": restarted(),
}


def written(second, *lines):
    return 200, "".join(f"{at(second).replace('+00:00', '.123456789Z')} {line}\n" for line in lines)


NO_PREVIOUS = 400, '{"message": "previous terminated container not found"}'
REMOVED = 200, "unable to retrieve container logs for containerd://1f"
# Three runs of one container. Each begins in the second in which the one before it ends.
EARLIER, FAILED, NEXT = written(5, "earlier"), written(60, "Traceback", "", "error: boom"), written(60, "loading")


def state_of(server_pod, *kubelet, release=TARGET.release):
    """`kubelet` has its current and its previous log at each read of a log in turn. The last pair stays."""
    moments = list(kubelet) or [(written(0), written(0))]
    deployment = {"metadata": {"annotations": {"tiltyard/release": release}}, "spec": {"replicas": 1}}

    def call_api(path, query, **_):
        status, content = 200, json.dumps({"items": [server_pod]} if path.endswith("/pods") else deployment)
        if path.endswith("/log"):
            assert (query["container"], query["timestamps"]) == ("base", "true")
            status, content = (moments.pop(0) if moments[1:] else moments[0])[query["previous"] == "true"]
        return SimpleNamespace(status=status, read=content.encode)

    client = SimpleNamespace(
        param_serialize=lambda _, path, query_params, **__: (path, dict(query_params)), call_api=call_api
    )
    return KubernetesServers(KubernetesApi(client, "tiltyard"), TARGET).state("server")


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_retries_a_step_and_is_a_wait_for_a_server(fault):
    assert isinstance(pod_fault(PASSING[fault], 900), TransientError)
    state = state_of(PASSING[fault])
    assert state.failure is None and state.waiting not in (None, "its pod is starting")


@pytest.mark.parametrize("cause", FINAL)
def test_a_cause_that_would_recur_is_final(cause):
    fault = pod_fault(FINAL[cause], 900)
    assert cause in str(fault) and not isinstance(fault, TransientError)
    assert state_of(FINAL[cause]).failure == str(fault)


def test_a_new_pool_has_time_to_grow_a_node():
    assert pod_fault(PASSING["no node"], 24 * 3600) is None


def test_a_server_that_had_served_was_not_stopped_by_its_startup_probe():
    assert state_of(restarted(unready_since=1100)).waiting == "its pod is starting"


def test_a_servers_outcome_says_whether_its_failure_passes():
    def crashed(**outcome):
        return restarted(exitCode=1, message=json.dumps(outcome))

    assert state_of(crashed(error="S3 failed", retry=True)).waiting == "S3 failed"
    state = state_of(
        crashed(error="temporary: no kernel"), (NEXT, written(9, "loading", "error: temporary: no kernel"))
    )
    assert (state.failure, state.log_tail[0]) == ("temporary: no kernel", "loading")
    silent = restarted(exitCode=1, message="cut short")
    assert state_of(silent).failure == "its container ended with exit code 1: cut short"


ENDED = {"terminated": {"exitCode": 1, "startedAt": at(5), "finishedAt": at(60), "message": "its last words"}}
FIRST_END = {"state": ENDED, "lastState": {}}
LATER_END = {"state": ENDED, "lastState": {"terminated": {"exitCode": 1, "startedAt": at(0), "finishedAt": at(5)}}}
RACES = {
    "not yet restarted": (FIRST_END, (FAILED, NO_PREVIOUS)),
    "restarted before the status shows it": (FIRST_END, (NEXT, FAILED)),
    "restarted between the reads": (FIRST_END, (FAILED, NO_PREVIOUS), (NEXT, FAILED)),
    "the earlier run is kept": (LATER_END, (FAILED, EARLIER)),
    "the earlier run is removed": (LATER_END, (FAILED, REMOVED)),
    "restarted again before the status shows it": (LATER_END, (NEXT, FAILED)),
    "the status shows the restart": ({"state": {"running": {}}, "lastState": ENDED}, (NEXT, FAILED)),
    "failed again before the status shows it": ({"state": {"running": {}}, "lastState": ENDED}, (FAILED, REMOVED)),
    "backing off": ({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": ENDED}, (FAILED, FAILED)),
}


@pytest.mark.parametrize("race", RACES)
def test_the_log_is_the_failed_containers_however_far_the_kubelet_is_ahead(race):
    container, *kubelet = RACES[race]
    state = state_of(pod(container), *kubelet)
    assert state.log_tail == ("Traceback", "", "error: boom") and state.failure.endswith("code 1: error: boom")


@pytest.mark.parametrize("kubelet", [(NEXT, written(60)), (REMOVED, NO_PREVIOUS)], ids=["silent", "removed"])
def test_nothing_stands_in_for_a_log_that_is_empty_or_gone(kubelet):
    state = state_of(pod(FIRST_END), kubelet)
    assert state.log_tail == () and state.failure.endswith("code 1: its last words")


def test_a_server_of_another_release_is_to_be_replaced_and_has_not_died():
    state = state_of(pod(), release=None)
    assert state.failure and state.is_passing and not state.death
