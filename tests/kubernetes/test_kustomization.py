from typing import get_args

import pytest

from tiltyard.runtime.kubernetes import labels, manifests
from tiltyard.runtime.kubernetes.manifests import Component


def test_everything_stays_in_one_guarded_namespace(built, settings):
    assert list(built["Namespace"]) == [settings.namespace]
    assert built["Namespace"]["tiltyard"]["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "baseline"
    assert set(built) == {
        "PodDisruptionBudget",
        "Namespace",
        "ServiceAccount",
        "Role",
        "RoleBinding",
        "NetworkPolicy",
        "Deployment",
        "Service",
    }
    for kind in built.keys() - {"Namespace"}:
        assert {item["metadata"]["namespace"] for item in built[kind].values()} == {settings.namespace}


def test_each_kind_of_pod_has_an_account(built):
    assert set(built["ServiceAccount"]) == {f"tiltyard-{component}" for component in get_args(Component)}


def test_no_right_is_a_wildcard_and_only_one_secret_can_be_written(built):
    rules = [rule for role in built["Role"].values() for rule in role["rules"]]
    assert "*" not in str(rules)
    (secrets,) = [rule for rule in rules if "secrets" in rule["resources"]]
    assert (secrets["resourceNames"], secrets["verbs"]) == ([manifests.HUB_SECRET], ["create", "patch"])


def test_only_airflow_and_the_deployer_hold_a_role(built):
    holders = {
        binding["roleRef"]["name"]: {(subject.get("namespace"), subject["name"]) for subject in binding["subjects"]}
        for binding in built["RoleBinding"].values()
    }
    assert holders.keys() == built["Role"].keys()
    assert holders == {
        "tiltyard-orchestrator": {("airflow", f"airflow-{part}") for part in ("scheduler", "worker", "triggerer")},
        "tiltyard-deployer": {("tiltyard", "tiltyard-deployer")},
    }


def test_only_servers_take_traffic_and_only_from_airflow_deployers_and_the_gateway(built):
    def selected(selector):
        wanted = selector.get("matchLabels", {}).items()
        return {part for part in get_args(Component) if wanted <= labels.owned("id", part).items()}

    policies = [
        policy["spec"] for name, policy in built["NetworkPolicy"].items() if name.endswith(("ingress", "servers"))
    ]
    assert {"podSelector": {}, "policyTypes": ["Ingress"]} in policies
    (opening,) = [policy for policy in policies if "ingress" in policy]
    rule, scraping = opening["ingress"]
    assert scraping["ports"] == [{"protocol": "TCP", "port": manifests.METRICS_PORT}]
    airflow, pods, gateway = rule["from"]
    assert gateway == {"podSelector": built["Deployment"]["tiltyard-gateway"]["spec"]["selector"]}
    assert (selected(opening["podSelector"]), selected(pods["podSelector"])) == ({"server"}, {"deployer"})
    assert airflow == {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "airflow"}}}
    assert rule["ports"] == [{"protocol": "TCP", "port": manifests.PORT}]


@pytest.mark.parametrize(
    ("name", "setting"), [("tiltyard-judge", "family_friendly_judge"), ("tiltyard-judge-battles", "battle_judge")]
)
def test_a_judge_is_where_the_preset_looks_and_serves_its_model(built, settings, name, setting):
    service, pod = built["Service"][name], built["Deployment"][name]["spec"]["template"]
    port, (container,) = service["spec"]["ports"][0]["port"], pod["spec"]["containers"]
    assert getattr(settings, f"{setting}_url") == f"http://{name}.{service['metadata']['namespace']}:{port}"
    assert (container["args"][0], container["args"][-1]) == (getattr(settings, setting), str(port))
    assert container["image"] == settings.server_image
    for selector in (service["spec"]["selector"], built["NetworkPolicy"][name]["spec"]["podSelector"]["matchLabels"]):
        labelled = {each: item["spec"]["template"]["metadata"]["labels"] for each, item in built["Deployment"].items()}
        assert [each for each, has in labelled.items() if selector.items() <= has.items()] == [name]


def test_only_the_family_friendly_judge_admits_the_gateway_and_it_has_no_gap_in_an_update(built):
    gateway = {"podSelector": built["Deployment"]["tiltyard-gateway"]["spec"]["selector"]}
    for name, admits in {"tiltyard-judge": True, "tiltyard-judge-battles": False}.items():
        (rule,) = built["NetworkPolicy"][name]["spec"]["ingress"]
        assert (gateway in rule["from"]) == admits
    judge = built["Deployment"]["tiltyard-judge"]["spec"]
    assert judge["replicas"] > 1 and judge["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    # Without the first, the second would end a pod that is still downloading its model.
    assert {"startupProbe", "livenessProbe", "readinessProbe"} <= judge["template"]["spec"]["containers"][0].keys()


def test_the_gateways_metrics_are_neither_in_its_service_nor_open_to_all(built):
    deployment, service, policy = (
        built[kind]["tiltyard-gateway"]["spec"] for kind in ("Deployment", "Service", "NetworkPolicy")
    )
    [container] = deployment["template"]["spec"]["containers"]
    port = next(int(each["value"]) for each in container["env"] if each["name"] == "TILTYARD_GATEWAY_PORT")
    assert deployment["replicas"] > 1 and [each["port"] for each in service["ports"]] == [port]
    assert [each["port"] for rule in policy["ingress"] if "from" not in rule for each in rule["ports"]] == [port]
