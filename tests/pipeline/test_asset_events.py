from datetime import timedelta
from unittest.mock import MagicMock

import pytest

from tests.support import scores
from tiltyard import assets
from tiltyard.orchestration import publishing
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.notices import deliver
from tiltyard.pipeline.ranking import compare
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.scores import scoring
from tiltyard.records import outbox
from tiltyard.submission.runs import now
from tiltyard.submission.status import ScoreStatus

ASSETS = [f"tiltyard_{name}" for name in ("deployed", "scored", "compared", "promoted", "deactivated")]


def take(yard, names=ASSETS):
    with yard.platform.db.write() as db:
        return outbox.take_events(db, names)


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


def test_a_verdict_that_is_reported_twice_has_one_event(yard):
    run = yard.run("compare", {"new": yard.live().submission_id, "old": yard.live().submission_id, "battles": 0})
    for _ in range(2):
        compare.report(yard.platform, run)
    assert [event.extra["verdict"] for event in take(yard, ["tiltyard_compared"])] == ["undecided"]


@pytest.mark.parametrize("is_stored", [True, False])
def test_an_event_is_forgotten_only_if_airflow_has_stored_the_tasks_success(yard, monkeypatch, is_stored):
    monkeypatch.setattr(publishing, "load_settings", lambda: yard.platform.settings)
    yard.live()
    context, task = MagicMock(), publishing.publishes(assets.DEPLOYED)
    context["ti"].get_ti_count.return_value = int(is_stored)
    task["post_execute"](context)
    task["on_success_callback"](context)
    monkeypatch.setattr("tiltyard.records.outbox.now", lambda: now() + timedelta(hours=1))
    assert len(take(yard)) == (0 if is_stored else 1)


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
