import pytest

from tests.support.gateways import move_alias
from tests.support.scores import score
from tiltyard.errors import InputError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.ranking import compare
from tiltyard.records import submissions
from tiltyard.submission.runs import now


def test_a_name_means_the_submission_that_is_most_alive(yard):
    def meant():
        with yard.platform.db.read() as db:
            return submissions.named(db, "ck8").submission_id

    for _ in range(2):
        yard.act(failed := yard.admitted(model_name="ck8"), "cancel")
        assert meant() == failed.submission_id
    live = yard.live(model_name="ck8")
    pending = yard.admitted(model_name="ck8")
    assert meant() == live.submission_id
    yard.act(live, "deactivate")
    assert meant() == pending.submission_id
    yard.act(pending, "cancel")
    assert meant() == live.submission_id

    yard.live(model_name="ck8")
    latest = yard.live(model_name="ck8")
    with pytest.raises(InputError, match=f"several submissions are named 'ck8'.*{latest.submission_id}"):
        meant()


def test_a_run_keeps_to_the_model_that_its_alias_meant_at_first(yard):
    first, second, rival = (yard.live(top_k=top_k) for top_k in (10, 11, 12))
    move_alias(yard, "promote", first.submission_id)
    scoring = yard.run("family_friendly", {"submission_id": "production"})
    comparing = yard.run("compare", {"new": rival.submission_id, "old": "production", "battles": 0})
    score(yard, first, run=scoring)
    compare.needs_judge(yard.platform, comparing)

    move_alias(yard, "promote", second.submission_id)
    for name in (None, "production"):
        assert Job.of(yard.platform, scoring, name).submission_id == first.submission_id
    assert compare.report(yard.platform, comparing).old == first.submission_id
    made_again = scoring.model_copy(update={"due_at": now()})
    assert Job.of(yard.platform, made_again).submission_id == second.submission_id


def test_a_redeploy_keeps_to_its_model_when_a_namesake_comes(yard):
    yard.act(old := yard.live(model_name="ck8"), "deactivate")
    redeploy = yard.act(old, "redeploy", submission_id="ck8")
    yard.admitted(model_name="ck8")
    assert Job.of(yard.platform, redeploy.run).submission_id == old.submission_id
