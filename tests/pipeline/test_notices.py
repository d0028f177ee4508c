from datetime import timedelta

import pytest

from tiltyard.pipeline.notices import deliver
from tiltyard.pipeline.rollout import going_live
from tiltyard.submission.runs import now


def test_a_notice_waits_out_the_notifiers_outage_and_is_sent_once(yard):
    def down(_):
        raise ConnectionError

    going_live.settle(failed := yard.admitted())
    yard.act(retired := yard.live(), "deactivate")
    sent = []
    assert not deliver(yard.platform, down)
    assert deliver(yard.platform, sent.append) and deliver(yard.platform, sent.append)
    assert sorted((each.kind, each.submission_id) for each in sent) == [
        ("deactivation", retired.submission_id),
        ("failure", failed.submission_id),
    ]


def test_a_notice_outlives_a_task_that_is_killed_while_sending_it(yard, monkeypatch):
    def killed(_):
        raise SystemExit

    going_live.settle(yard.admitted())
    sent = []
    with pytest.raises(SystemExit):
        deliver(yard.platform, killed)
    assert deliver(yard.platform, sent.append) and sent == [], "its sender may only be slow"
    for hours in (1, 2):
        monkeypatch.setattr("tiltyard.records.outbox.now", lambda hours=hours: now() + timedelta(hours=hours))
        assert deliver(yard.platform, sent.append) and len(sent) == 1
