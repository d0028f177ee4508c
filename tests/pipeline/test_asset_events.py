from datetime import timedelta

from tests.support import scores
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.notices import deliver
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.scores import scoring
from tiltyard.records import outbox
from tiltyard.submission.runs import now
from tiltyard.submission.status import ScoreStatus

ASSETS = [f"tiltyard_{name}" for name in ("deployed", "scored", "compared", "promoted", "deactivated")]


def take(yard, assets=ASSETS):
    with yard.platform.db.write() as db:
        return outbox.take_events(db, assets)


def occasions(yard):
    return [(event.asset.removeprefix("tiltyard_"), event.extra["submission_id"]) for event in take(yard)]


def test_each_milestone_has_one_event_though_its_task_runs_twice(yard):
    going_live.go_live(job := yard.live())
    name = job.submission_id
    assert occasions(yard) == [("deployed", name)]

    for action in ("protect", "unprotect"):
        yard.act(job, action)
    for _ in range(2):
        yard.act(job, "promote", "admin")
    assert occasions(yard) == [("promoted", name)]

    other = yard.live()
    yard.act(other, "promote", "admin", share=0.25)
    yard.act(other, "rollback", "admin")
    for _ in range(2):
        yard.act(other, "teardown")
    deployed, promoted, deactivated = take(yard)
    assert (promoted.extra["alias"], promoted.extra["share"]) == ("production", 0.25)
    assert (deployed.asset, deactivated.asset) == ("tiltyard_deployed", "tiltyard_deactivated")
    assert (deactivated.extra["actor"], deactivated.extra["reason"]) == ("owner", "teardown was requested")


def test_a_model_that_never_went_live_has_no_event(yard):
    going_live.settle(yard.admitted())
    assert take(yard) == []


def test_a_model_is_scored_once_every_score_has_ended_well(yard):
    job = yard.live()
    profiling = Job(yard.platform, yard.run("profiling", {"submission_id": job.submission_id}), job.submission_id)
    scoring.begin(profiling, "profiling")
    scores.score(yard, job, replies=("kind", "rude"))
    scoring.settle(profiling, "profiling")
    assert take(yard, ["tiltyard_scored"]) == [], "its profile has failed"

    scoring.begin(profiling, "profiling", ScoreStatus.SKIPPED, "there is no room")
    [event] = take(yard, ["tiltyard_scored"])
    assert (event.extra["submission_id"], event.extra["family_friendly_score"]) == (job.submission_id, 0.5)


def test_an_event_outlives_the_task_that_took_it_and_is_no_notice(yard, monkeypatch):
    yard.live()
    sent = []
    assert deliver(yard.platform, sent.append) and sent == []
    [event] = take(yard)
    assert take(yard) == [], "its sender may only be slow"

    monkeypatch.setattr("tiltyard.records.outbox.now", lambda: now() + timedelta(hours=1))
    assert take(yard) == [event]
    with yard.platform.db.write() as db:
        outbox.remove(db, event)
    monkeypatch.setattr("tiltyard.records.outbox.now", lambda: now() + timedelta(hours=2))
    assert take(yard) == []
