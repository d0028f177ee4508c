"""Faults while a live model is measured. The model must stay live, and no profiler may outlive its run."""

import time

import pytest

from tests.faults.platforms import on_services
from tests.faults.trial import report
from tests.support.waiting import until

pytestmark = pytest.mark.slow

# Each with its DAG, and a conf that keeps it going until the fault has come.
PROFILE = "profiling", {"batches": [1], "samples": 600}
STAGES = {"deploy_profiler": PROFILE, "sweep": PROFILE, "judge_replies": ("family_friendly", {"samples": 60})}
at_each_stage = pytest.mark.parametrize("stage", STAGES)


@pytest.fixture(scope="module")
def trials(tmp_path_factory, outside, tiny_judge):
    home, models = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("models")
    samples = {"family_friendly_samples": 2, "provocation_samples": 2}
    with on_services(home, models, outside, family_friendly_judge=tiny_judge, **samples) as trials:
        yield trials.start_bystanders(with_scores=True)


class Measurement:
    """A run that has reached the stage, on one of the bystanders."""

    def __init__(self, trials, stage):
        self._trials, self._submission, (self._score, conf) = trials, trials.bystanders[0], STAGES[stage]
        self.run = trials.tiltyard.trigger(self._score, conf | {"submission_id": self._submission})
        self.task = trials.reach(self.run, stage)
        if self._score == "profiling":
            self.server = trials.server_of(f"{self._submission}-profiler")
        else:
            self.server = trials.process("tiltyard.server", self._record()["deployment_id"])
            until(self._has_judged_some, 200)

    def status(self):
        """As the run left it. One reconcile then has to leave nothing, and a score that is whole or has its cause."""
        trials = self._trials
        trials.tiltyard.outcome(self.run, 900)
        until(lambda: self._record()[f"{self._score}_status"] != "running", 200, pause=1)
        status, cause = (self._record()[f"{self._score}_{field}"] for field in ("status", "cause"))
        report(status, cause)
        assert status == "success" or (status == "failed" and cause)
        trials.reconcile()
        trials.tiltyard.await_idle()
        trials.require_whole()
        assert self._record()[f"{self._score}_status"] == "success", "reconcile starts a failed score again"
        return status

    def _record(self):
        return self._trials.tiltyard.api.get(f"/tiltyard/api/models/{self._submission}").raise_for_status().json()

    def _has_judged_some(self):
        ours = (item for item in self._record()["logs"] if self.run.endswith(str(item["run_id"])))
        return any(item["entry"].startswith("Judged") for item in ours)


@at_each_stage
def test_a_killed_task_is_retried(trials, stage):
    (measurement := Measurement(trials, stage)).task.kill()
    trials.vote()
    assert measurement.status() == "success"


@at_each_stage
def test_a_killed_server_fails_the_score(trials, stage):
    (measurement := Measurement(trials, stage)).server.kill()
    assert measurement.status() == "failed"


@at_each_stage
def test_a_score_outlives_its_scheduler(trials, stage):
    measurement = Measurement(trials, stage)
    trials.process("preloaded scheduler").kill()
    assert measurement.status() == "success"


@pytest.mark.parametrize("stage", ["sweep", "judge_replies"])
def test_a_score_outlives_a_restart_of_the_platform(trials, stage):
    measurement = Measurement(trials, stage)
    trials.tiltyard("down")
    trials.tiltyard("up")
    measurement.status()


@pytest.mark.parametrize("stage", ["sweep", "judge_replies"])
def test_an_outage_of_the_database(trials, outside, stage):
    measurement = Measurement(trials, stage)
    with outside["database"].process.stopped():
        time.sleep(15)
    measurement.status()


@at_each_stage
def test_a_run_marked_failed(trials, stage):
    measurement = Measurement(trials, stage)
    trials.tiltyard.api.patch(measurement.run, json={"state": "failed"}).raise_for_status()
    assert measurement.status() == "failed"


def test_no_secret_is_in_a_log_an_xcom_a_record_or_a_spec(trials):
    assert trials.places_with_a_secret() == []
