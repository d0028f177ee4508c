"""The pods, Deployments and Services that Tiltyard makes."""

import math
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, Literal

from pydantic import BaseModel, Field

from tiltyard.errors import TiltyardError
from tiltyard.runtime.kubernetes import labels
from tiltyard.runtime.kubernetes.api import Manifest
from tiltyard.server.spec import DRAIN_SECONDS, ServerSpec
from tiltyard.submission.gpu_pool import GpuPool
from tiltyard.submission.plan import Placement

CONTAINER = "base"  # the one that KubernetesPodOperator follows
HUB_SECRET = "tiltyard-huggingface"
S3_SECRET = "tiltyard-s3"
TRACING_SECRET = "tiltyard-otel"
PORT = 8000
METRICS_PORT = 9090  # so that Prometheus need not be let near the model
_SCRATCH = "/scratch"
_PROBE_SECONDS = 2
_UNLISTING_SECONDS = 5  # in which every node learns that a pod is to get no new connection
SERVER_GRACE_SECONDS, _STEP_GRACE_SECONDS = _UNLISTING_SECONDS + DRAIN_SECONDS + 10, 40
Component = Literal["quantizer", "deployer", "server"]


class ClusterTarget(BaseModel, frozen=True):
    """What is needed to make pods. The deploy pod gets this in its spec, as it cannot read the settings."""

    installation: str
    release: str = Field(default_factory=lambda: version("tiltyard"))  # of the platform, whatever a pod's image has
    namespace: str
    quantizer_image: str
    server_image: str
    gpu_pools: dict[str, GpuPool]
    pod_overrides: dict[str, dict[str, Any]] = {}
    schedule_timeout_seconds: int
    start_timeout_seconds: int

    def pool(self, name: str) -> GpuPool:
        if name not in self.gpu_pools:
            raise TiltyardError(f"GPU pool {name} is no longer in the settings; resubmit the model")
        return self.gpu_pools[name]


def step_pod(
    target: ClusterTarget, component: Component, run_key: str, command: Sequence[str], placement: Placement
) -> Manifest:
    if component == "quantizer":
        # Shards are quantized one at a time, so one GPU is enough however many the server takes.
        gpus = min(1, placement.gpus)
        container = {
            "image": target.quantizer_image,
            "resources": _resources("2", placement.quantizer_memory_mb, placement.quantizer_disk_mb, gpus),
            # NVIDIA's runtime can show all of a node's GPUs to a container that asked for none.
            "env": [] if gpus else [{"name": "CUDA_VISIBLE_DEVICES", "value": ""}],
            "envFrom": [{"secretRef": {"name": HUB_SECRET, "optional": True}}],
        }
    else:
        # It takes no GPU, but in the pool it starts a node and pulls the image for the server that follows.
        container = {"image": target.server_image, "resources": _resources("100m", 512, 64, gpus=0)}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"labels": {labels.RUN: run_key}},
        "spec": {"restartPolicy": "Never", "containers": [container | {"name": CONTAINER, "command": list(command)}]},
    }
    return _finished(target, component, placement, pod)


def deployment(target: ClusterTarget, name: str, spec: ServerSpec, placement: Placement) -> Manifest:
    ready = {"httpGet": {"path": "/ready", "port": PORT}, "periodSeconds": _PROBE_SECONDS, "timeoutSeconds": 30}
    start_seconds = target.start_timeout_seconds + placement.server_transfer_seconds
    container = {
        "name": CONTAINER,
        "image": target.server_image,
        "command": ["python", "-m", "tiltyard.server", "/etc/tiltyard/spec.json", "--metrics-port", str(METRICS_PORT)],
        "args": ["--host", "0.0.0.0", "--port", str(PORT), "--scratch", _SCRATCH, "--outcome", "/dev/termination-log"],
        "ports": [{"name": "http", "containerPort": PORT}, {"name": "metrics", "containerPort": METRICS_PORT}],
        "envFrom": [{"secretRef": {"name": TRACING_SECRET, "optional": True}}],
        "resources": _resources("2", placement.server_memory_mb, placement.server_disk_mb, placement.gpus),
        "volumeMounts": [{"name": "spec", "mountPath": "/etc/tiltyard"}, {"name": "shm", "mountPath": "/dev/shm"}],
        # The other probes wait for this one, so a model may load for as long as a deploy may take.
        "startupProbe": ready | {"failureThreshold": math.ceil(start_seconds / _PROBE_SECONDS)},
        "readinessProbe": ready | {"timeoutSeconds": 4, "failureThreshold": 2},
        # /ready and not /health: a server that answers but cannot complete has to be restarted too.
        "livenessProbe": ready
        | {"periodSeconds": 10, "timeoutSeconds": 10, "failureThreshold": 3, "terminationGracePeriodSeconds": 10},
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_UNLISTING_SECONDS)]}}},
    }
    # The spec comes as a file. In a variable or an argument, Kubernetes would expand a template's $(SECRET).
    spec_file = {"path": "spec.json", "fieldRef": {"fieldPath": f"metadata.annotations['{labels.SERVER_SPEC}']"}}
    volumes = [
        {"name": "spec", "downwardAPI": {"items": [spec_file]}},
        # Tensor-parallel workers talk through /dev/shm, whose default is 64 MB.
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": f"{placement.gpus}Gi"}},
    ]
    selector = server_selector(target, name)
    spread = {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": selector}}
    apart = [spread | {"topologyKey": key} for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")]
    scraped = {"prometheus.io/scrape": "true", "prometheus.io/port": str(METRICS_PORT)}
    pod = {
        "metadata": {"labels": selector, "annotations": scraped | {labels.SERVER_SPEC: spec.model_dump_json()}},
        "spec": {"containers": [container], "volumes": volumes, "topologySpreadConstraints": apart},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": _server_metadata(target, name),
        "spec": {
            "replicas": 1,
            "strategy": {"type": "Recreate"},  # a rolling update would want GPUs that nobody has claimed
            "selector": {"matchLabels": selector},
            "template": _finished(target, "server", placement, pod),
        },
    }


def service(target: ClusterTarget, name: str) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": _server_metadata(target, name),
        "spec": {"selector": server_selector(target, name), "ports": [{"name": "http", "port": PORT}]},
    }


def disruption_budget(target: ClusterTarget, name: str) -> Manifest:
    """A drain takes one replica at a time. A budget that kept the last one would block the drain for ever."""
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": _server_metadata(target, name),
        "spec": {
            "maxUnavailable": 1,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
            "selector": {"matchLabels": server_selector(target, name)},
        },
    }


def hub_secret(token: str) -> Manifest:
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": HUB_SECRET}, "stringData": {"HF_TOKEN": token}}


def server_selector(target: ClusterTarget, name: str) -> dict[str, str]:
    return {labels.INSTALLATION: target.installation, labels.SERVER: labels.object_name(target.installation, name)}


def merge(base: Any, patch: Any) -> Any:
    """Objects merge by key, and lists of named things by name. Null removes a key; anything else is replaced."""
    if isinstance(base, dict) and isinstance(patch, dict):
        merged = base | {key: merge(base.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if _is_named_list(base) and _is_named_list(patch):
        return list(merge(*({item["name"]: item for item in items} for items in (base, patch))).values())
    return patch


def _is_named_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) and "name" in item for item in value)


def _server_metadata(target: ClusterTarget, name: str) -> Manifest:
    return {
        "name": labels.object_name(target.installation, name),
        "labels": labels.owned(target.installation, "server") | server_selector(target, name),
        "annotations": {labels.SERVER_NAME: name, labels.RELEASE: target.release},
    }


def _resources(cpu: str, memory_mb: int, disk_mb: int, gpus: int) -> Manifest:
    limits = {"memory": f"{memory_mb}Mi"} | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    return {"requests": limits | {"cpu": cpu, "ephemeral-storage": f"{disk_mb}Mi"}, "limits": limits}


def _finished(target: ClusterTarget, component: Component, placement: Placement, pod: Manifest) -> Manifest:
    """What all of our pods share, then the pod's own parts, then the operator's."""
    pools = [target.pool(placement.pool)] if placement.pool else list(target.gpu_pools.values())
    own_secrets = pod["spec"]["containers"][0].pop("envFrom", [])
    container = {
        "name": CONTAINER,
        "env": [{"name": name, "value": _SCRATCH} for name in ("HOME", "TMPDIR", "HF_HOME")],
        "envFrom": [{"secretRef": {"name": S3_SECRET, "optional": True}}, *own_secrets],
        "volumeMounts": [{"name": "scratch", "mountPath": _SCRATCH}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    shared = {
        "metadata": {
            "labels": labels.owned(target.installation, component),
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        },
        "spec": {
            "serviceAccountName": f"tiltyard-{component}",
            "automountServiceAccountToken": component == "deployer",
            # A Service named vllm would set VLLM_PORT to a URL, and vLLM would not start.
            "enableServiceLinks": False,
            "nodeSelector": pools[0].node_selector if placement.pool else {},
            "tolerations": [toleration for pool in pools for toleration in pool.tolerations],
            "terminationGracePeriodSeconds": SERVER_GRACE_SECONDS if component == "server" else _STEP_GRACE_SECONDS,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": [{"name": "scratch", "emptyDir": {}}],
        },
    }
    for layer in (pod, target.pod_overrides.get("all", {}), target.pod_overrides.get(component, {})):
        shared = merge(shared, layer)
    return shared
