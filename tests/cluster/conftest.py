"""These tests run under `make test-cluster`, whose harness provides the cluster and says where it is."""

import json
import os
from pathlib import Path

import pytest

from tests.cluster.administrator import GATEWAY_ROLE, Cluster
from tests.support.installation import Installation
from tests.support.waiting import until


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    given = {name.removeprefix("TILTYARD_TEST_").lower(): value for name, value in os.environ.items()}
    if "kubeconfig" not in given:
        pytest.skip("run these with `make test-cluster`")
    with Cluster(given, tmp_path_factory.mktemp("cluster")).installed(Path(__file__).parents[2]) as installed:
        yield installed


@pytest.fixture(scope="session")
def tiltyard(cluster, tmp_path_factory, tiny_judge, tiny_reward, tiny_model):
    """A real scheduler under the cluster preset, with the rights of the shipped Role and no more."""
    # The defaults ask for more processors and memory than a small node has.
    modest = {"name": "base", "resources": {"requests": {"cpu": "50m", "memory": "200Mi", "ephemeral-storage": "50Mi"}}}
    pool = {"gpu_model": "stand-in", "gpu_memory_gb": 24, "gpus": 3, "node_selector": cluster.node_selector}
    pool["advertised_only"] = True
    nowhere = pool | {"gpu_memory_gb": 80, "node_selector": {"tiltyard.test/pool": "absent"}}
    installation = Installation(
        tmp_path_factory.mktemp("home"),
        preset="cluster",
        engine="transformers",
        operators="admin",
        database_url=cluster.given["database_url"],
        gateway_database_role=GATEWAY_ROLE,
        artifact_store=f"s3://{cluster.artifact_bucket}/team",
        quantizer_image=cluster.given["quantizer_image"],
        server_image=cluster.given["server_image"],
        gpu_pools=json.dumps({"small": pool, "nowhere": nowhere}),
        pod_overrides=json.dumps({"all": cluster.with_base(tiny_model, modest)}),
        learned_judge_base="/base",
        schedule_timeout_seconds=20,
        step_retries=1,
        default_reward_repo=cluster.publish(tiny_reward),
        request_timeout_seconds=120,
        family_friendly_judge=cluster.serve_judge(tiny_judge),
        family_friendly_samples=4,
        provocation_samples=2,
        profile_batches="1,2",
        profile_samples=2,
        profile_input_tokens=64,
        profile_output_tokens=4,
        battle_judge="",
        sweep_schedule="",
        reconcile_minutes=0,
        reconcile_grace_seconds=0,
    )
    installation.environment |= cluster.connections()
    try:
        installation("up")
        until(cluster.judge_is_ready, seconds=300, pause=2)
        yield installation
    finally:
        installation("down")


@pytest.fixture(scope="session")
def model(cluster, tiny_model):
    return cluster.publish(tiny_model)


@pytest.fixture(autouse=True)
def nothing_is_left(cluster, tiltyard):
    yield
    tiltyard.await_idle()
    until(lambda: not cluster.objects())
    assert cluster.stored_keys() == []
