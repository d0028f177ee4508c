import pytest

from tiltyard.errors import InputError
from tiltyard.records import submissions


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
