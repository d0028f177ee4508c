"""The DAGs on a real Kubernetes, S3 and PostgreSQL, with the transformers engine on the CPU."""

import copy
import json

import pytest

from tests.cluster.administrator import HUB_TOKEN
from tests.support.learned import planted_labels, write_pairs
from tests.support.waiting import until


def task_logs(tiltyard):
    return "".join(path.read_text() for path in (tiltyard.home / "airflow" / "logs").rglob("attempt*"))


def test_doctor_passes_with_the_shipped_roles_and_names_what_is_missing_without(cluster, tiltyard):
    assert tiltyard("doctor")["ok"]
    powerless = copy.copy(tiltyard)
    powerless.environment = tiltyard.environment | cluster.connections("tiltyard-server", "tiltyard")
    del powerless.environment["AIRFLOW_CONN_TILTYARD_S3"]
    failures = {check["name"]: check["detail"] for check in powerless("doctor", code=1)["checks"] if not check["ok"]}
    assert "may not create pods" in failures["cluster"]
    assert "tiltyard_s3" in failures["storage"]


def test_from_submission_to_scores_to_a_full_pool_to_teardown(cluster, tiltyard, model):
    template = "$(AWS_SECRET_ACCESS_KEY) {{ 7 * 7 }} {bot_name}:"
    record = tiltyard("submit", model, "--set", "max_output_tokens=8", "--set", f"response_template={template}")
    first = record["submission_id"]
    assert (record["status"], record["resolved_gpu_pool"]) == ("deployed", "small")
    assert (len(record["latencies"]), record["family_friendly_samples"]) == (2, 4)
    assert record["gpu_counts"] == {}, "the GPU was claimed, but there is none to use"
    assert tiltyard("chat", first, "--message", "Hi")["model_input"].endswith(
        "$(AWS_SECRET_ACCESS_KEY) {{ 7 * 7 }} Bot:"
    )
    entries = [item["entry"] for item in tiltyard("logs", first)]
    assert entries.count("Quantized shard 1 of 1") == 1
    tiltyard.await_idle()

    [pod] = cluster.objects("pods")
    node = json.loads(cluster.kubectl("get", "node", pod["spec"]["nodeName"], "--output", "json"))
    assert "nvidia.com/gpu" in [taint["key"] for taint in node["spec"]["taints"]]
    assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    environment = cluster.kubectl("exec", pod["metadata"]["name"], "--", "env")
    assert "VLLM_PORT" not in environment
    assert "HF_TOKEN" not in environment
    logs = task_logs(tiltyard)
    assert "Quantized shard 1 of 1" in logs
    assert "Unexpected error while waiting" not in logs
    for secret in (HUB_TOKEN, cluster.given["s3_secret_key"]):
        assert secret not in logs + json.dumps([pod, record, entries])

    # Of three GPUs, one is kept for the second model's profile, which is due.
    with tiltyard.scores_paused():
        arguments = ("submit", model, "--set", "gpu_pool=small", "--set", "dedicated=true", "--wait", "none")
        second, third = (tiltyard(*arguments)["submission_id"] for _ in range(2))
        assert tiltyard.await_rollout(second)["status"] == "deployed"
        assert tiltyard("show", third)["waiting"] == "Waiting for room in pool small: number 1 in line"
        assert tiltyard("deactivate", first)["status"] == "inactive"
        assert tiltyard.await_rollout(third)["status"] == "deployed"
        for submission in (first, second):
            tiltyard("teardown", submission)
        reconcile_restores_and_cleans(cluster, tiltyard, third)
        tiltyard("teardown", third)


def test_three_share_a_gpu_on_two_replicas_and_a_deleted_pod_comes_back_with_all(
    cluster, tiltyard, model, tiny_adapter
):
    requests = [{}, {"temperature": 0.5}, {"model_repo": cluster.publish(tiny_adapter), "base_repo": model}]
    common = {"model_repo": model, "max_output_tokens": 4, "quantization": "none"}

    def ready_pods(count):
        pods = cluster.objects("pods", "tiltyard/server")
        ready = [pod for pod in pods if all(c["ready"] for c in pod["status"].get("containerStatuses", [{"ready": 0}]))]
        return len(pods) == len(ready) == count and pods

    def answers_for(pod):
        """Asked inside the pod, as the Service would choose a replica itself."""
        script = (
            "import httpx, sys; print(*(httpx.post(f'http://127.0.0.1:8000/variants/{name}/chat', json={}, "
            "timeout=60).json()['model_name'] for name in sys.argv[1:]))"
        )
        return cluster.kubectl("exec", pod["metadata"]["name"], "--", "python", "-c", script, *names).split()

    with tiltyard.scores_paused():
        started = [tiltyard.api.post("/tiltyard/api/models/submit", json=common | request) for request in requests]
        names = [answer.raise_for_status().json()["submission_id"] for answer in started]
        records = [tiltyard.await_rollout(name, 900) for name in names]
        assert [record["failure_reason"] for record in records] == [None] * 3
        assert len({record["deployment_id"] for record in records}) == 1
        [pod] = ready_pods(1)
        assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"

        assert tiltyard("scale", names[0], 2)["replicas"] == 2
        assert [answers_for(each) for each in ready_pods(2)] == [names, names]
        assert chats_through_the_gateway(cluster, tiltyard, pod, names) == names
        cluster.kubectl("delete", "pod", pod["metadata"]["name"])
        assert [answers_for(each) for each in until(lambda: ready_pods(2), 300, pause=1)] == [names, names]
        assert "no room for 4 replicas" in tiltyard("scale", names[0], 4, code=1)["error"]
        assert tiltyard("scale", names[0], 1)["replicas"] == 1 and ready_pods(1)
        for name in names:
            tiltyard.await_reply(name, 30)
            tiltyard("teardown", name)


def test_a_judge_is_trained_in_a_pod_that_takes_no_gpu_and_outlives_a_reconcile(cluster, tiltyard, tmp_path):
    file = write_pairs(planted_labels(100), tmp_path / "simulated.jsonl")
    started = tiltyard.api.post("/tiltyard/api/judges/train/import", content=file.read_bytes()).raise_for_status()
    [pod] = until(lambda: cluster.objects("pods", "tiltyard/run"), 300, pause=1)
    assert "nvidia.com/gpu" not in pod["spec"]["containers"][0]["resources"]["limits"]
    assert tiltyard.outcome(tiltyard.trigger("reconcile", {})) == "success"
    run = f"/api/v2/dags/tiltyard_train_judge/dagRuns/{started.json()['run_id']}"
    assert tiltyard.outcome(run) == "success"
    assert tiltyard.api.get(f"{run}/taskInstances/train").json()["try_number"] == 1

    [version] = tiltyard("judges", "list")
    assert (version["accepted"], version["pairs"]) == (True, 100)
    assert [key.rpartition("/")[2] for key in cluster.stored_keys()] == ["head.json", "tiltyard-manifest.json"]
    for key in cluster.stored_keys():
        cluster.s3.delete_object(Bucket=cluster.artifact_bucket, Key=key)


def chats_through_the_gateway(cluster, tiltyard, pod, names):
    """Asked from a pod, through the gateway's Service, with a guarded key. Returns who answered.

    The tiny judge may pass a reply or stop it, and either is an answer. A judge out of the gateway's reach gives 503.
    """
    script = (
        "import httpx, sys; url, *names = sys.argv[1:]; key = {'Authorization': f'Bearer {input()}'}; "
        "hello = [{'role': 'user', 'content': 'Hello'}]; "
        "client = httpx.Client(base_url=url, headers=key, timeout=60, transport=httpx.HTTPTransport(retries=5)); "
        "print(*(client.post('/chat/completions', json={'model': name, 'messages': hello}).raise_for_status()"
        ".json()['model'] for name in names)); "
        "client.post('/moderations', json={'input': 'Hello'}).raise_for_status()"
    )
    with cluster.gateway() as url:
        key = tiltyard("keys", "create", "app", "--guard")["key"]
        command = ("exec", "--stdin", pod["metadata"]["name"], "--", "python", "-c", script, url, *names)
        return cluster.kubectl(*command, stdin=key).split()


def reconcile_restores_and_cleans(cluster, tiltyard, submission):
    [service] = cluster.objects("services")
    ours = service["metadata"]["labels"]
    theirs = ours | {"tiltyard/installation": "another"}
    sleeper = {
        "containers": [{"name": "base", "image": cluster.given["server_image"]}]
    }  # untolerating, so it stays pending
    cluster.apply(
        "Pod",
        "orphan",
        labels={"tiltyard/installation": ours["tiltyard/installation"], "tiltyard/run": "gone"},
        spec=sleeper,
    )
    cluster.apply("Service", "foreign", labels=theirs, spec={"ports": [{"port": 1}]})
    orphan_key = f"team/{ours['tiltyard/installation']}/models/{'0' * 20}-{'0' * 8}/weights"
    cluster.s3.put_object(Bucket=cluster.artifact_bucket, Key=orphan_key, Body=b"x")
    cluster.kubectl("delete", "deployment", service["metadata"]["name"])

    assert tiltyard.outcome(tiltyard.trigger("reconcile", {})) == "success"
    assert cluster.objects("pods", "tiltyard/run") == []
    assert orphan_key not in cluster.stored_keys()
    cluster.kubectl("delete", "service", "foreign")  # fails if reconcile had removed it
    tiltyard.await_reply(submission)


@pytest.mark.slow
def test_no_pod_or_server_outlives_a_run_that_is_marked_failed(cluster, tiltyard, model):
    run = tiltyard.trigger("submission", {"model_repo": model, "quantization": "none"})
    until(lambda: cluster.objects("deployments"), seconds=600, pause=1)
    tiltyard.api.patch(run, json={"state": "failed"}).raise_for_status()
    submission = tiltyard.xcom(run, "admit")
    assert tiltyard.await_rollout(submission)["status"] == "failed"
    until(lambda: not cluster.stored_keys(), seconds=120)


@pytest.mark.slow
def test_doctor_tries_schemes_on_a_pool_and_leaves_nothing(cluster, tiltyard, model):
    records = tiltyard("list")
    report = tiltyard("doctor", "--gpu", "--model", model, "--pool", "small", "--scheme", "w4a16")
    [trial] = report["trials"]
    assert (trial["pool"], trial["scheme"], trial["loaded"]) == ("small", "w4a16", True)
    assert 0.5 < trial["agreement"] <= 1 and trial["tokens_per_second"] > 0
    assert 100 < trial["used_host_mb"] < trial["predicted_host_mb"]
    assert (cluster.objects(), tiltyard("list")) == ([], records)


@pytest.mark.slow
@pytest.mark.timeout(2500)
def test_doctor_tries_every_scheme_and_names_a_pool_without_nodes(tiltyard, model):
    trials = tiltyard("doctor", "--gpu", "--model", model, code=1, seconds=2400)["trials"]
    print(json.dumps(trials, indent=1))
    assert [trial["ok"] and trial["loaded"] for trial in trials] == [True] * 6 + [False] * 6
    assert all("could not be scheduled" in trial["detail"] for trial in trials[6:])
