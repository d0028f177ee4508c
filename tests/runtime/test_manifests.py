import json
import re

import pytest

from tiltyard.runtime.kubernetes import manifests
from tiltyard.runtime.kubernetes.labels import object_name
from tiltyard.runtime.kubernetes.manifests import ClusterTarget
from tiltyard.server.spec import ServerSpec
from tiltyard.submission.names import profiler_name
from tiltyard.submission.plan import Placement

TARGET = ClusterTarget(
    installation="0123abcd",
    namespace="tiltyard",
    quantizer_image="quantizer:1",
    server_image="server:1",
    gpu_pools={"large": {"gpu_model": "A100", "gpu_memory_gb": 80, "gpus": 4, "node_selector": {"pool": "large"}}},
    schedule_timeout_seconds=900,
    start_timeout_seconds=1200,
)
PLACEMENT = Placement(pool="large", amount=2, gpus=2, server_memory_mb=9000)
SPEC = ServerSpec(
    name="m_v1", store="s3://b/p", artifact="models/a", formatter={"bot_template": "$(AWS_SECRET) {{ x }}"}
)


def server_pod(target=TARGET):
    return manifests.deployment(target, "m-v1", SPEC, PLACEMENT)["spec"]["template"]["spec"]


@pytest.mark.parametrize("submission", ["7b_v1", "01-ai-yi-1-5-34b-chat-16_12345_v1000", "a" * 33 + "---_v1"])
def test_names_are_valid_with_all_their_suffixes(submission):
    names = {object_name("0123abcd", profiler_name(submission, run)) for run in ("aaaaaaaa", "bbbbbbbb")}
    assert len(names) == 2
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{0,62}", f"{name}-5d9c7b8f6d-x2x4z") for name in names)


def test_a_server_on_two_gpus():
    pod = server_pod()
    [container] = pod["containers"]
    assert container["resources"]["limits"] == {"memory": "9000Mi", "nvidia.com/gpu": "2"}
    assert {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}} in pod["volumes"]
    assert {"name": "shm", "mountPath": "/dev/shm"} in container["volumeMounts"]
    assert (pod["enableServiceLinks"], pod["automountServiceAccountToken"]) == (False, False)
    assert pod["nodeSelector"] == {"pool": "large"}
    probe = container["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] >= 1200


def test_a_submitters_text_is_nowhere_that_kubernetes_expands():
    assert "AWS_SECRET" not in json.dumps(server_pod())


def test_only_the_quantizer_gets_the_hub_token():
    pods = {
        component: manifests.step_pod(TARGET, component, "key", [], PLACEMENT)
        for component in ("quantizer", "deployer")
    }
    assert [
        name for name, pod in (pods | {"server": server_pod()}).items() if manifests.HUB_SECRET in json.dumps(pod)
    ] == ["quantizer"]


def test_overrides_merge_by_name_and_null_removes():
    container = {"name": "base", "env": [{"name": "A", "value": "1"}], "resources": {"limits": {"memory": None}}}
    overrides = {"all": {"spec": {"containers": [container]}}, "server": {"spec": {"priorityClassName": "high"}}}
    pod = server_pod(TARGET.model_copy(update={"pod_overrides": overrides}))
    [merged] = pod["containers"]
    assert [variable["name"] for variable in merged["env"]] == ["HOME", "TMPDIR", "HF_HOME", "A"]
    assert (merged["resources"]["limits"], pod["priorityClassName"]) == ({"nvidia.com/gpu": "2"}, "high")
