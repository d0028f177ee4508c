"""Replicas follow the load on a real Kubernetes. Nobody triggers a run: the fleet's trigger does."""

import json
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.support import tiny_models
from tests.support.traffic import chat, traffic
from tests.support.waiting import until

BRIEF = ("--set", "quantization=none", "--set", "max_output_tokens=32")


def test_load_takes_a_deployment_from_one_to_two_to_none_and_back_and_an_eviction_loses_no_chat(
    cluster, tiltyard, model
):
    def servers():
        return cluster.objects("pods", "tiltyard/server")

    def is_at(ready):
        record = tiltyard.record(name)
        return (record["replicas"], record["ready_replicas"], len(servers())) == (ready,) * 3

    url, key = tiltyard("up")["gateway_url"], tiltyard("keys", "create", "load", "--rate-limit", 1000)["key"]
    scales = ("--set", "min_replicas=0", "--set", "max_replicas=2")
    with tiltyard.scores_paused():
        name = tiltyard("submit", model, *BRIEF, *scales, "--wait", "deployed")["submission_id"]
        assert is_at(1)
        [deployment] = cluster.objects("deployments")
        with traffic(url, key, name, clients=16) as chats:
            until(lambda: tiltyard.record(name)["replicas"] == 2, 120, pause=1)
        with traffic(url, key, name, clients=3, pause=0.1) as more:
            until(lambda: is_at(2), 300, pause=2)
            evicted, spared = servers()
            until(lambda: cluster.objects("poddisruptionbudgets")[0]["status"]["disruptionsAllowed"])
            cluster.evict(evicted, grace_seconds=None)
            with pytest.raises(AssertionError, match="disruption budget"):
                cluster.evict(spared)
            until(lambda: evicted["metadata"]["name"] not in str(servers()), 120, pause=1)
            before = len(more)
            until(lambda: len(more) > before + 10)
        statuses = Counter(each.status for each in (*chats, *more))
        print(f"Statuses of the chats: {statuses}")
        assert statuses.keys() == {200}

        tiltyard("scale", name, "--idle-minutes", 0.1)
        until(lambda: is_at(0), 120, pause=1)
        assert (tiltyard.record(name)["status"], tiltyard.record(name)["serving"]) == ("deployed", "idle")
        assert sum(pool["used"] for pool in tiltyard("status")["pools"]) == 0

        tiltyard("scale", name, "--idle-minutes", 15)
        assert until(lambda: chat(url, key, name).answerer, 400) == name
        until(lambda: is_at(1))
        assert [each["metadata"]["uid"] for each in cluster.objects("deployments")] == [deployment["metadata"]["uid"]]
        tiltyard("teardown", name)


@contextmanager
def restarted_with(tiltyard, **settings):
    before = tiltyard.environment
    tiltyard("down")
    tiltyard.environment = before | {f"TILTYARD_{name.upper()}": str(value) for name, value in settings.items()}
    try:
        tiltyard("up")
        yield
    finally:
        tiltyard("down")
        tiltyard.environment = before
        tiltyard("up")


@pytest.mark.slow
@pytest.mark.timeout(3000)
def test_six_checkpoints_are_all_rated_with_room_for_two(cluster, tiltyard, tiny_reward, tmp_path):
    pool = json.loads(tiltyard.environment["TILTYARD_GPU_POOLS"])["small"] | {"gpus": 2}
    # A battle_budget of 320 makes rounds of 16.
    arena = {"battle_judge": tiny_reward, "battle_judge_url": "", "nightly_battle_budget": 120, "battle_budget": 320}
    arena |= {"rating_min_battles": 5, "reprofile_budget": 0}
    with restarted_with(tiltyard, gpu_pools=json.dumps({"small": pool}), **arena):
        # So that only the sweep's battles rate them.
        tiltyard.api.patch("/api/v2/dags/tiltyard_battles", json={"is_paused": True}).raise_for_status()
        repos = [cluster.publish(tiny_models.causal(tmp_path / f"checkpoint-{n}", seed=n)) for n in range(6)]
        submitted = (tiltyard("submit", repo, *BRIEF, "--set", "min_replicas=0", "--wait", "none") for repo in repos)
        names = [record["submission_id"] for record in submitted]
        records = [tiltyard.await_rollout(name, 1500) for name in names]
        assert len({record["artifact"] for record in records}) == len({each["deployment_id"] for each in records}) == 6

        sweep, most = tiltyard.trigger("nightly_sweep", {}), 0
        for _ in range(1200):
            most = max(most, len(cluster.objects("pods", "tiltyard/server")))
            if (state := tiltyard.api.get(sweep).json()["state"]) in ("success", "failed"):
                break
            time.sleep(1)
        records = [tiltyard.record(name) for name in names]
        print([(each["status"], each["serving"], each["num_battles"], each["celo_rating"]) for each in records])
        assert (state, most) == ("success", 2)
        assert all(record["status"] == "deployed" and record["celo_rating"] for record in records)
        for name in names:
            tiltyard("teardown", name)
        tiltyard.pause_scores(is_paused=False)
        tiltyard.await_idle()
