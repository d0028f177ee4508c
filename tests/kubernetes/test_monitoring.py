"""Prometheus can find and reach each pod that has metrics, and each traced pod gets the collector's variables."""

import json
import subprocess

import pytest
import yaml

from tests.kubernetes.conftest import FOLDER
from tests.runtime.test_manifests import PLACEMENT, SPEC, TARGET
from tests.support.services import program
from tiltyard.runtime.kubernetes.manifests import TRACING_SECRET, deployment


@pytest.fixture(scope="module")
def monitoring():
    command = [program("kubectl"), "kustomize", FOLDER / "monitoring"]
    text = subprocess.check_output(command, env={"KUBECONFIG": "/dev/null"}, text=True, timeout=60)
    return {item["kind"]: item for item in yaml.safe_load_all(text)}


@pytest.fixture
def pods(built):
    deployments = built["Deployment"] | {"server": deployment(TARGET, "m-v1", SPEC, PLACEMENT)}
    return {name: each["spec"]["template"] for name, each in deployments.items()}


def test_the_monitor_the_annotations_and_the_policies_agree_on_a_port_without_a_model(built, monitoring, pods):
    monitor = monitoring["PodMonitor"]["spec"]
    [wanted], [endpoint] = monitor["selector"]["matchExpressions"], monitor["podMetricsEndpoints"]
    found = {name: pod for name, pod in pods.items() if pod["metadata"]["labels"][wanted["key"]] in wanted["values"]}
    assert found.keys() == {"tiltyard-gateway", "server"}
    prometheus = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}
    for pod in found.values():
        ports = {each["name"]: each["containerPort"] for each in pod["spec"]["containers"][0]["ports"]}
        opened = [
            each["port"]
            for policy in built["NetworkPolicy"].values()
            if policy["spec"]["podSelector"].get("matchLabels", {}).items() <= pod["metadata"]["labels"].items()
            for rule in policy["spec"].get("ingress", ())
            if prometheus in rule.get("from", ())
            for each in rule["ports"]
        ]
        annotated = int(pod["metadata"]["annotations"]["prometheus.io/port"])
        assert opened == [annotated] == [ports[endpoint["port"]]] != [ports["http"]]


def test_the_rules_and_the_dashboard_land_in_the_platforms_namespace(monitoring, settings):
    assert monitoring.keys() == {"PodMonitor", "PrometheusRule", "ConfigMap"}
    assert {each["metadata"]["namespace"] for each in monitoring.values()} == {settings.namespace}
    assert json.loads(monitoring["ConfigMap"]["data"]["tiltyard.json"])["uid"] == "tiltyard"


def test_the_collectors_variables_come_from_a_secret_that_need_not_exist(pods):
    secret = {"secretRef": {"name": TRACING_SECRET, "optional": True}}
    traced = {name for name, pod in pods.items() if secret in pod["spec"]["containers"][0].get("envFrom", ())}
    assert traced == {"tiltyard-gateway", "tiltyard-judge", "server"}
