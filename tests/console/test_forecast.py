"""A forecast must agree with the rollout that follows it, and leave no trace."""

import shutil

import pytest

from tests.support.databases import on_sqlite
from tiltyard.records import tables


@pytest.fixture
def forecast(console, yard):
    def rows():
        with yard.platform.db.read() as db:
            return [db.execute(table.select()).all() for table in tables.submissions.metadata.sorted_tables]

    def forecast(source="", **fields):
        before, repo = (rows(), yard.holdings()), {} if "submissions" in fields else {"model_repo": str(yard.model)}
        answer = console.client("owner").post("api/forecast", params={"source": source}, json=repo | fields)
        assert answer.status_code == 200, answer.text
        assert (rows(), yard.holdings(), console.airflow.runs) == (*before, [])
        return answer.json()

    return forecast


def test_a_variant_or_an_adapter_shares_and_a_dedicated_model_does_not(forecast, yard, tiny_adapter):
    alone = forecast()
    assert (alone["ok"], alone["shares_with"], alone["waiting"], alone["ranked_after"]) == (True, {}, None, 20)
    first = yard.live(model_name="first").record()
    assert (first.submission_id, first.revision) == ("tiny-llama_v1", alone["revision"])
    adapter = forecast(model_repo=str(tiny_adapter))
    assert forecast(top_k=5)["shares_with"] == adapter["shares_with"] == {first.submission_id: "first"}
    assert adapter["base_repo"] == str(yard.model)
    assert forecast(dedicated=True)["shares_with"] == forecast(quantization="none")["shares_with"] == {}
    assert yard.live(top_k=5).record().deployment_id == first.deployment_id


def test_a_merged_adapter_is_told_that_it_takes_a_server_and_why(forecast, yard, tiny_dora):
    yard.live()
    told = forecast(model_repo=str(tiny_dora))
    assert (told["ok"], told["shares_with"], told["base_repo"]) == (True, {}, str(yard.model))
    assert told["warnings"][0].endswith("takes a server apart from its base's: it is a DoRA adapter")


@on_sqlite
def test_it_gives_the_reason_that_the_record_then_waits_with(forecast, yard):
    starting = yard.admitted()
    assert yard.place(starting)
    assert f"the server of {starting.submission_id} to start" in forecast()["waiting"]
    yard.configure(memory_gb=1.5 * starting.record().internal.plan.placement.amount / 1000)
    told, job = forecast(dedicated=True)["waiting"], yard.admitted(dedicated=True)
    assert not yard.place(job)
    assert told == job.record().waiting and "number 1 in line" in told
    assert "number 2 in line" in forecast(dedicated=True)["waiting"]


@on_sqlite
def test_it_says_what_would_be_refused_or_go_unranked(console, forecast, yard):
    assert forecast(max_output_tokens=32)["ranked_after"] == 20
    yard.configure(ranked_output_tokens=64)
    short = forecast(max_output_tokens=32)
    assert (short["ranked_after"], short["warnings"]) == (None, forecast()["warnings"])
    assert short["why_unranked"] == "only replies of 64 tokens are ranked, and its max_output_tokens is 32"
    assert "no chat template" in forecast(formatter="chat_template")["problems"][0]
    members = [yard.live().submission_id, yard.live(model_name="second").submission_id]
    assert forecast(submission_type="blend", submissions=[members[0], "second"])["ok"]
    assert (
        "no submission 'absent'" in forecast(submission_type="blend", submissions=["absent", "second"])["problems"][0]
    )
    yard.configure(live_quota=1)
    assert "the quota is 1" in forecast(dedicated=True)["problems"][0]
    assert console.client("viewer").post("api/forecast", json={"model_repo": str(yard.model)}).status_code == 403


@on_sqlite
def test_a_pinned_resubmission_counts_with_its_first_and_other_weights_are_named(forecast, yard, tmp_path):
    yard.configure(live_quota=1)
    yard.model = shutil.copytree(yard.model, tmp_path / "model")
    first = yard.live().record()
    assert forecast(first.submission_id, revision=first.revision)["shares_with"]
    config = yard.model / "config.json"
    config.write_text(config.read_text() + "\n")
    yard.configure(live_quota=2)
    assert "Leave the revision out" in forecast(first.submission_id, revision=first.revision)["problems"][0]
    assert "will not have the same weights" in forecast(first.submission_id)["warnings"][-1]
