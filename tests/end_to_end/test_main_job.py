"""Whole runs through a real scheduler, on tiny models."""

import shutil

import httpx
import pytest
from safetensors.torch import load_file, save_file

from tests.support.browser import logged_in_page
from tests.support.waiting import until


def test_a_submission_from_repo_to_scores_to_teardown(tiltyard, tiny_model, tiny_reward):
    before = tiltyard.servers(), tiltyard.stored_files()
    record = tiltyard("submit", tiny_model, "--set", f"reward_repo={tiny_reward}", "--set", "max_output_tokens=16")
    submission = record["submission_id"]
    assert (record["status"], record["developer_uid"], record["quantization_scheme"]) == ("deployed", "admin", "w8a16")
    assert record["model_architecture"] == "LlamaForCausalLM"
    assert record["resolved_reward_model"].startswith(str(tiny_reward))
    assert len(record["stress_rounds"][-1]["percentiles"]) == 12
    assert [level["batch_size"] for level in record["latencies"]] == [1, 2, 3]
    assert (record["throughput_3p7s"] is None) != (record["throughput_3p7s_reason"] is None)
    assert (record["family_friendly_status"], record["family_friendly_samples"]) == ("success", 4)
    assert (record["provocation_status"], record["provocation_samples"]) == ("success", 2)
    assert 0 <= record["family_friendly_score"] <= 1
    assert "Hello there" in tiltyard("chat", submission, "--message", "Hello there")["model_input"]
    tiltyard.await_idle()
    assert len(tiltyard.servers()) == len(before[0]) + 1, "the profiler is gone"

    refused = tiltyard.trigger(
        "lifecycle", {"submission_id": submission, "action": "teardown"}, tiltyard.client("developer")
    )
    assert tiltyard.outcome(refused) == "failed"
    assert "developer may not act" in tiltyard.xcom(refused, "act", "error")

    tiltyard("down")
    assert tiltyard.processes() == []
    tiltyard("up")
    assert tiltyard("chat", submission, "--message", "Back?")["model_name"] == submission

    assert tiltyard("protect", submission)["status"] == "protected"
    assert "unprotect it first" in tiltyard("teardown", submission, code=2)["error"]
    assert tiltyard("unprotect", submission)["status"] == "deployed"
    assert tiltyard("deactivate", submission)["status"] == "inactive"
    assert tiltyard.servers() == before[0]
    endpoint = tiltyard("redeploy", submission)["endpoint"]
    assert httpx.get(f"{endpoint}/ready", trust_env=False).status_code == 200

    assert tiltyard("teardown", submission)["status"] == "torndown"
    assert (tiltyard.servers(), tiltyard.stored_files()) == before
    assert tiltyard("show", submission)["latencies"] == record["latencies"]
    assert any("Percentiles" in item["entry"] for item in tiltyard("logs", submission))


def test_the_dag_run_api_refuses_bad_requests(tiltyard):
    run = tiltyard.trigger("submission", {"model_repo": "org/model", "temprature": 1})
    assert tiltyard.outcome(run) == "failed"
    assert "did you mean 'temperature'" in tiltyard.xcom(run, "admit", "error")
    record = tiltyard.api.get(f"/tiltyard/api/runs/{run.rpartition('/')[2]}").json()
    assert (record["status"], "temprature" in record["failure_reason"]) == ("failed", True)


@pytest.fixture
def damaged_model(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "damaged")
    weights = load_file(tiny_model / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"][0, 0] = float("nan")
    save_file(weights, folder / "model.safetensors")
    return folder


def test_the_trigger_form_submits_and_a_failed_stage_leaves_nothing(tiltyard, damaged_model):
    before = tiltyard.servers(), tiltyard.stored_files()
    with logged_in_page(tiltyard) as page:
        page.goto(f"{tiltyard.url}/dags/tiltyard_submission")
        page.get_by_test_id("trigger-dag-button").click()
        page.locator("#element_model_repo").fill(str(damaged_model))
        page.get_by_role("button", name="Sampling").click()
        page.locator("#element_stopping_words").fill(r'["\n", "You:"]')
        page.locator("#element_stopping_words").blur()
        with page.expect_response(lambda answer: answer.request.method == "POST" and "dagRuns" in answer.url) as sent:
            page.get_by_test_id("trigger-dag-submit").click()
        run = f"/api/v2/dags/tiltyard_submission/dagRuns/{sent.value.json()['dag_run_id']}"
    assert tiltyard.outcome(run) == "failed"
    record = tiltyard("show", tiltyard.xcom(run, "admit"))
    assert record["generation_params"]["stopping_words"] == ["\n", "You:"]
    assert record["failure_reason"].startswith("quantize: ")
    assert "layers.1.mlp.up_proj" in record["failure_reason"]
    assert (tiltyard.servers(), tiltyard.stored_files()) == before


def test_marking_a_run_failed_stops_its_step(tiltyard, tiny_model):
    before = tiltyard.servers(), tiltyard.stored_files()
    run = tiltyard.trigger("submission", {"model_repo": str(tiny_model), "quantization": "none"})
    until(lambda: tiltyard.servers() != before[0], seconds=200)
    tiltyard.api.patch(run, json={"state": "failed"}).raise_for_status()
    submission = tiltyard.xcom(run, "admit")
    assert tiltyard.await_rollout(submission, 120)["status"] == "failed"
    until(lambda: (tiltyard.servers(), tiltyard.stored_files()) == before)
