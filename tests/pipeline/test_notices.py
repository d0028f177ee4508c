from tiltyard.pipeline import rollout
from tiltyard.pipeline.notices import deliver


def test_a_notice_waits_out_the_notifiers_outage_and_is_sent_once(yard):
    def down(_):
        raise ConnectionError

    rollout.settle(failed := yard.admitted())
    yard.act(retired := yard.live(), "deactivate")
    sent = []
    assert not deliver(yard.platform, down)
    assert deliver(yard.platform, sent.append) and deliver(yard.platform, sent.append)
    assert sorted((each.kind, each.submission_id) for each in sent) == [
        ("deactivation", retired.submission_id),
        ("failure", failed.submission_id),
    ]
