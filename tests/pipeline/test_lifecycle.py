import pytest

from tiltyard.errors import InputError, TiltyardError
from tiltyard.pipeline.rights import Forbidden
from tiltyard.pipeline.rollout import going_live

NOTHING = (0, 0, 0)


def test_deactivation_keeps_the_artifact_and_teardown_keeps_nothing(yard):
    job = yard.live()
    assert yard.holdings() == (1, 2, 3)
    for _ in range(2):
        yard.act(job, "deactivate")
        assert (job.record().status, job.record().endpoint, yard.holdings()) == ("inactive", None, (0, 1, 1))
    for _ in range(2):
        yard.act(job, "teardown")
        assert (job.record().status, yard.holdings()) == ("torndown", NOTHING)
    assert job.record().family_friendly_status == "skipped"
    assert job.record().family_friendly_score is None


@pytest.mark.parametrize("action", ["deactivate", "teardown"])
def test_a_protected_model_refuses_removal(yard, action):
    job = yard.live()
    yard.act(job, "protect")
    with pytest.raises(InputError, match="unprotect it first"):
        yard.act(job, action)
    yard.act(job, "unprotect")
    yard.act(job, action)
    assert not job.record().is_live


def test_only_the_owner_or_an_operator_may_act(yard):
    job = yard.live()
    with pytest.raises(Forbidden):
        yard.act(job, "teardown", user="stranger")
    yard.act(job, "protect", user="admin")
    assert job.record().status == "protected"


def test_a_shared_artifact_lasts_until_its_last_user_goes(yard):
    first, second = yard.live(), yard.live(temperature=0.5)
    assert first.record().artifact == second.record().artifact
    yard.act(first, "teardown")
    assert yard.holdings() == (1, 2, 3)
    yard.act(second, "teardown")
    assert yard.holdings() == NOTHING


def test_a_second_submission_waits_for_the_first_to_build_their_artifact(yard):
    first, second = yard.admitted(), yard.admitted(dedicated=True)
    assert [yard.place(first), yard.place(second)] == [True, False]
    assert "same artifact" in second.record().waiting
    yard.quantize(first)
    assert yard.place(second)


def test_a_failure_names_its_stage_and_leaves_nothing(yard):
    job = yard.admitted()
    yard.place(job)
    yard.quantize(job)
    yard.deploy(job)
    job.note_failure("stress_check", "every request failed")
    going_live.settle(job)
    assert (job.record().status, job.record().failure_reason) == ("failed", "stress_check: every request failed")
    assert yard.holdings() == NOTHING


def test_what_a_step_makes_after_a_cancel_is_removed(yard):
    job = yard.admitted()
    yard.place(job)
    yard.act(job, "cancel")
    assert job.record().failure_reason == "admit: cancelled by owner"
    yard.platform.store.write(f"{job.record().internal.plan.artifact}/shard", b"late")
    with pytest.raises(TiltyardError, match="cancelled by owner"):
        yard.deploy(job)
    going_live.settle(job)
    assert yard.holdings() == NOTHING


def test_a_failed_redeploy_goes_back_to_inactive(yard):
    job = yard.live()
    yard.act(job, "deactivate")
    redeploy = yard.act(job, "redeploy")
    assert yard.place(redeploy)
    redeploy.note_failure("deploy", "no memory")
    going_live.settle(redeploy)
    assert (job.record().status, job.record().failure_reason) == ("inactive", "deploy: no memory")
    assert yard.holdings() == (0, 1, 1)


def test_a_full_machine_makes_a_submission_wait_until_another_leaves(yard):
    yard.configure(memory_gb=1.9)
    first, second = yard.live(), yard.admitted(dedicated=True)
    assert not yard.place(second)
    assert second.record().waiting == "Waiting for room in pool memory: number 1 in line"
    yard.act(first, "deactivate")
    assert yard.place(second)
    assert second.record().waiting is None


def test_a_model_that_can_never_fit_is_refused(yard):
    yard.configure(memory_gb=0.1)
    with pytest.raises(InputError, match="GB of memory"):
        yard.admitted()


def test_a_blend_needs_live_members_and_holds_nothing(yard):
    members = [yard.live(), yard.live()]
    blend = {"submission_type": "blend", "submissions": [job.submission_id for job in members]}
    before = yard.holdings()
    live = yard.live(**blend)
    assert (live.record().ranking_group, yard.holdings()) == ("blended", before)
    for action in ("deactivate", "teardown"):
        with pytest.raises(InputError, match="member of blend_v1"):
            yard.act(members[0], action)
    yard.act(live, "deactivate")
    yard.act(members[0], "deactivate")
    with pytest.raises(InputError, match="inactive, not live"):
        yard.admitted(**blend)
