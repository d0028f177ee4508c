from fnmatch import fnmatchcase

import pytest


def test_each_pool_is_a_node_group_that_scales_from_zero(eks, settings):
    groups = {group["name"]: group for group in eks["managedNodeGroups"] if "taints" in group}
    assert groups.keys() == settings.gpu_pools.keys()
    for name, pool in settings.gpu_pools.items():
        group = groups[name]
        assert pool.node_selector.items() <= group["labels"].items()
        assert {taint["key"] for taint in group["taints"]} == {toleration["key"] for toleration in pool.tolerations}
        assert (group["minSize"], group["maxSize"] * pool.gpus_per_node) == (0, pool.gpus)
        disk = group["tags"]["k8s.io/cluster-autoscaler/node-template/resources/ephemeral-storage"]
        assert disk == f"{pool.node_disk_gb:g}Gi" and pool.node_disk_gb < group["volumeSize"]
        # gp3 gives at most a quarter of a MiB/s for each IOPS.
        assert 500 <= group["volumeThroughput"] <= group["volumeIOPS"] / 4


@pytest.mark.parametrize(
    ("account", "on_models", "on_steps"),
    [
        ("tiltyard-server", {"Get"}, {"Get"}),
        ("tiltyard-deployer", set(), {"Get", "Put"}),
        ("tiltyard-quantizer", {"Get", "Put", "Delete"}, {"Get", "Put", "Delete"}),
        ("airflow-api-server", {"Get"}, {"Get"}),
        ("airflow-worker", {"Get", "Put", "Delete"}, {"Get", "Put", "Delete"}),
        ("airflow-scheduler", {"Get", "Put", "Delete"}, {"Get", "Put", "Delete"}),
    ],
)
def test_a_role_reaches_its_part_of_the_store_and_no_more(eks, settings, account, on_models, on_steps):
    (role,) = [role for role in eks["iam"]["podIdentityAssociations"] if role["serviceAccountName"] == account]
    statements = role["permissionPolicy"]["Statement"]

    def allowed(url):
        arn = url.replace("s3://", "arn:aws:s3:::")
        actions = {action for each in statements if fnmatchcase(arn, each["Resource"]) for action in each["Action"]}
        return {action.removeprefix("s3:").removesuffix("Object") for action in actions} - {"AbortMultipartUpload"}

    store = settings.store_url
    assert allowed(f"{store}/installation/models/key/config.json") == on_models
    assert allowed(f"{store}/installation/steps/run/deploy/outcome.json") == on_steps
    assert allowed(f"{store}-other/key") == set()
    assert allowed(store.rpartition("/")[0]) == {"ListBucket"}
