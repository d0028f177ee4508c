"""Kills while a submission joins or leaves a running server. Its neighbours must keep that very process."""

import pytest

from tests.faults.platforms import on_services
from tests.faults.trial import BRIEF
from tests.support import tiny_models

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trials(tmp_path_factory, outside):
    with on_services(tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("models"), outside) as trials:
        yield trials.start_bystanders()


@pytest.fixture
def join(trials, tmp_path):
    adapter = tiny_models.adapter(tmp_path / "adapter", trials.shared_model)
    return trials.tiltyard.trigger("submission", BRIEF | {"model_repo": str(adapter)})


@pytest.fixture
def server(trials):
    process = trials.process("tiltyard.server")
    yield process
    assert process.is_running()
    for bystander in trials.bystanders:
        trials.tiltyard.await_reply(bystander, 30)


@pytest.mark.parametrize("stage", ["quantize", "deploy", "stress_check"])
def test_a_killed_task_of_a_join_is_retried(trials, server, join, stage):
    trials.reach(join, stage).kill()
    assert trials.finish(join)[0]["deployment_id"] == trials.tiltyard.servers()[0]


def test_a_join_that_is_marked_failed_leaves_nothing(trials, server, join):
    trials.reach(join, "stress_check")
    trials.tiltyard.api.patch(join, json={"state": "failed"}).raise_for_status()
    trials.tiltyard.await_rollout(trials.record(join)["submission_id"])
    assert trials.finish(join)[0]["status"] == "failed"


def test_a_killed_task_of_a_leave_is_retried(trials, server, join):
    trials.reach(leave := trials.act(trials.live(join), "teardown"), "act").kill()
    assert trials.tiltyard.outcome(leave) == "success"
    trials.require_whole()


def test_a_join_survives_the_death_of_the_server_and_brings_it_back_for_all(trials, join):
    trials.reach(join, "quantize")
    trials.process("tiltyard.server").kill()
    assert trials.finish(join)[0]["status"] == "deployed"
    for bystander in trials.bystanders:
        trials.tiltyard.await_reply(bystander, 30)
