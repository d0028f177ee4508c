"""Faults on a model's way to going live and on its way out, with PostgreSQL and S3."""

import time

import pytest

from tests.faults.platforms import on_services
from tests.faults.trial import BRIEF, STAGES
from tests.support.waiting import until

slow = pytest.mark.slow
at_each_stage = pytest.mark.parametrize("stage", STAGES)


@pytest.fixture(scope="module")
def trials(tmp_path_factory, outside):
    with on_services(tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("models"), outside) as trials:
        yield trials.start_bystanders()


@slow
@at_each_stage
def test_a_killed_task_is_retried(trials, stage):
    run, task = trials.at(stage)
    task.kill()
    trials.vote()
    assert trials.finish(run)[0]["status"] == "deployed"
    assert trials.votes


@slow
@pytest.mark.parametrize(("stage", "program"), [("quantize", "quantizer"), ("deploy", "runtime.deploy")])
def test_a_killed_step_is_retried(trials, stage, program):
    run, _ = trials.at(stage)
    trials.process(f"-m tiltyard.{program}").kill()
    assert trials.finish(run)[0]["status"] == "deployed"


@pytest.mark.parametrize("stage", ["deploy", pytest.param("stress_check", marks=slow)])
def test_a_killed_server_fails_its_submission_and_people_are_told(trials, stage):
    run, _ = trials.at(stage)
    trials.server_of(trials.record(run)["submission_id"]).kill()
    (record,) = trials.finish(run)
    assert record["failure_reason"].startswith(f"{stage}: ")
    assert trials.notices()[-1] == f"failure: {record['submission_id']} failed: {record['failure_reason']}"


@slow
def test_a_killed_live_server_is_started_again(trials):
    submission = trials.live(run := trials.submit(BRIEF | {"dedicated": True}))
    trials.server_of(submission).kill()
    trials.reconcile()
    until(lambda: trials.tiltyard.api.post(f"/tiltyard/api/models/{submission}/chat", json={}).is_success, 200, pause=1)
    trials.finish(run)
    assert trials.notices()[-1].startswith(f"deactivation: {submission} ")


@slow
@at_each_stage
def test_a_run_outlives_its_scheduler(trials, stage):
    run, _ = trials.at(stage)
    trials.process("preloaded scheduler").kill()
    trials.vote()
    assert trials.finish(run)[0]["status"] == "deployed"


@slow
def test_a_run_outlives_a_scheduler_that_hangs(trials):
    run, _ = trials.at("deploy")
    trials.process("preloaded scheduler").suspend()
    assert trials.finish(run)[0]["status"] == "deployed"


@slow
def test_a_run_outlives_the_api_server(trials):
    run, _ = trials.at("deploy")
    server = trials.process("airflow api", "server")
    server.kill()
    until(lambda: not server.is_running())
    trials.await_airflow()
    assert trials.finish(run)[0]["status"] == "deployed"


@slow
@at_each_stage
def test_a_run_outlives_a_restart_of_the_platform(trials, stage):
    run, _ = trials.at(stage)
    trials.tiltyard("down")
    assert trials.tiltyard.processes() == []
    trials.tiltyard("up")
    assert trials.finish(run)[0]["status"] == "deployed"


@slow
@at_each_stage
@pytest.mark.parametrize("service", ["database", "s3"])
def test_an_outage(trials, outside, service, stage):
    run, _ = trials.at(stage)
    with outside[service].process.stopped():
        trials.vote()
        time.sleep(15)
    trials.finish(run)


@slow
@pytest.mark.parametrize("service", ["database", "s3"])
def test_an_outage_that_outlasts_every_retry(trials, outside, service):
    run, _ = trials.at("deploy")
    with outside[service].process.stopped():
        assert trials.tiltyard.outcome(run, 900) == "failed"
    assert trials.holdings() != trials.baseline, "the run could not clean up, so reconcile has to"
    assert trials.finish(run)[0]["failure_reason"].startswith("deploy: ")


@slow
def test_a_full_store(trials, small_disk):
    with small_disk("200k") as folder, trials.tiltyard.configured(artifact_store=str(folder)):
        assert trials.tiltyard.outcome(run := trials.submit(is_new=True)) == "failed"
        assert not [path for path in folder.rglob("*") if path.is_file()]
    assert "No space left" in trials.finish(run)[0]["failure_reason"]


@slow
@at_each_stage
def test_a_run_marked_failed(trials, stage):
    run, _ = trials.at(stage)
    trials.tiltyard.api.patch(run, json={"state": "failed"}).raise_for_status()
    until(lambda: trials.record(run)["status"] == "failed" and trials.holdings()[1] == trials.baseline[1], 200, pause=1)
    assert trials.finish(run)[0]["failure_reason"].startswith(f"{stage}: ")


@slow
def test_a_redeploy_whose_server_is_killed_keeps_its_artifact(trials):
    submission = trials.live(run := trials.submit(BRIEF, is_new=True))
    assert trials.tiltyard.outcome(trials.act(submission, "deactivate")) == "success"
    redeploy = trials.act(submission, "redeploy")
    trials.server_of(submission).kill()
    assert trials.tiltyard.outcome(redeploy) == "failed"
    record = trials.record(run)
    assert (record["status"], record["failure_reason"][:8]) == ("inactive", "deploy: ")
    assert trials.tiltyard.outcome(trials.act(submission, "redeploy")) == "success"
    assert trials.finish(run)[0]["status"] == "deployed"


@slow
def test_a_teardown_without_s3_frees_the_server_and_leaves_the_artifact_to_reconcile(trials, outside):
    submission = trials.live(run := trials.submit(BRIEF, is_new=True))
    with outside["s3"].process.stopped():
        trials.tiltyard.outcome(trials.act(submission, "teardown"), 900)
        assert trials.tiltyard.servers() == trials.baseline[0]
    assert trials.record(run)["status"] == "torndown"
    trials.reconcile()
    trials.require_whole()


@slow
def test_twenty_at_once(trials):
    records = trials.finish(*[trials.submit(BRIEF) for _ in range(20)])
    assert len({record["submission_id"] for record in records if record["status"] == "deployed"}) == 20


def test_no_secret_is_in_a_log_an_xcom_a_record_or_a_spec(trials):
    """Last, so that it reads what every fault left."""
    assert trials.places_with_a_secret() == []
