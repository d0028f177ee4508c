from tiltyard.pipeline.notices import deliver
from tiltyard.pipeline.rollout import going_live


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
