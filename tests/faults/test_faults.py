"""Faults under a real scheduler, PostgreSQL and S3. CI runs the few that are not marked `slow`."""

import os
import subprocess
import time

import pytest

from tests.faults.trial import BRIEF
from tests.support.waiting import until
from tiltyard.records.tables import metadata

slow = pytest.mark.slow
STAGES = ["quantize", "deploy", "stress_check"]


def at(trials, stage):
    """A run in that stage, with its step or server really started, and its task's process."""
    run = trials.submit(is_new=stage == "quantize")
    task = trials.reach(run, stage)
    if stage == "quantize":
        until(lambda: any((trials.tiltyard.home / "scratch").rglob("config.json")), 200, pause=0.05)
    else:
        trials.server_of(run)
    return run, task


@slow
@pytest.mark.parametrize("stage", STAGES)
def test_a_killed_task_is_retried(trials, stage):
    run, task = at(trials, stage)
    task.kill()
    trials.vote()
    assert trials.finish(run)[0]["status"] == "deployed"
    assert trials.votes


@slow
def test_a_killed_quantizer_is_retried(trials):
    run, _ = at(trials, "quantize")
    trials.process("tiltyard.quantizer").kill()
    assert trials.finish(run)[0]["status"] == "deployed"


@pytest.mark.parametrize("stage", ["deploy", pytest.param("stress_check", marks=slow)])
def test_a_killed_server_fails_its_submission_and_people_are_told(trials, stage):
    run, _ = at(trials, stage)
    trials.server_of(run).kill()
    (record,) = trials.finish(run)
    assert record["failure_reason"].startswith(f"{stage}: ")
    assert trials.notices()[-1] == f"failure: {record['submission_id']} failed: {record['failure_reason']}"


@slow
def test_a_killed_live_server_is_started_again(trials):
    run = trials.submit(BRIEF)
    submission = trials.ended(run)["submission_id"]
    trials.server_of(run).kill()
    trials.reconcile()
    until(lambda: trials.tiltyard.api.post(f"/tiltyard/api/models/{submission}/chat", json={}).is_success, 200, pause=1)
    trials.finish(run)
    assert trials.notices()[-1].startswith(f"deactivation: {submission} ")


@slow
@pytest.mark.parametrize("stage", STAGES)
def test_a_run_outlives_its_scheduler(trials, stage):
    run, _ = at(trials, stage)
    trials.process("preloaded scheduler").kill()
    trials.vote()
    assert trials.finish(run)[0]["status"] == "deployed"


@slow
def test_a_run_outlives_a_restart_of_the_platform(trials):
    run, _ = at(trials, "stress_check")
    trials.tiltyard("down")
    trials.tiltyard("up")
    assert trials.finish(run)[0]["status"] == "deployed"


@slow
@pytest.mark.parametrize("service", ["database", "s3"])
def test_an_outage(trials, outside, service):
    run, _ = at(trials, "quantize")
    with outside[service == "s3"].process.stopped():
        trials.vote()
        time.sleep(15)
    trials.finish(run)


@slow
def test_a_full_disk(trials, tmp_path):
    tiltyard, mount = trials.tiltyard, ["mount", "-t", "tmpfs", "-o", "size=200k", "tmpfs", tmp_path]
    if os.geteuid() or subprocess.run(mount, capture_output=True, timeout=60).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        with tiltyard.configured(artifact_store=str(tmp_path)):
            record = trials.ended(run := trials.submit(is_new=True))
            assert "No space left" in record["failure_reason"]
            assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    finally:
        subprocess.run(["umount", tmp_path], check=True, timeout=60)
    trials.finish(run)


@slow
def test_a_run_marked_failed(trials):
    run, _ = at(trials, "quantize")
    trials.tiltyard.api.patch(run, json={"state": "failed"}).raise_for_status()
    until(lambda: trials.record(run)["status"] == "failed" and trials.holdings()[1] == trials.baseline[1], 200, pause=1)
    trials.finish(run)


@slow
def test_twenty_at_once(trials):
    records = trials.finish(*[trials.submit(BRIEF) for _ in range(20)])
    assert len({record["submission_id"] for record in records if record["status"] == "deployed"}) == 20


def test_no_secret_is_in_a_log_an_xcom_a_record_or_a_spec(trials):
    """Last, so that it reads what every fault left. Airflow's database, with its XComs, is a file in the home."""
    tiltyard = trials.tiltyard
    files = [path for path in tiltyard.home.rglob("*") if path.is_file()]
    assert {"airflow.db", "spec.json", "server.log", "attempt=1.log"} <= {path.name for path in files}
    with tiltyard.records.read() as db:
        rows = repr([db.execute(table.select()).all() for table in metadata.tables.values()]).encode()
    places = {"the records": rows} | {path: path.read_bytes() for path in files}
    secrets = [*tiltyard.secrets, tiltyard.api.headers["Authorization"].split()[1]]
    assert [place for place, content in places.items() if any(secret.encode() in content for secret in secrets)] == []
