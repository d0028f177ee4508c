"""CONTRIBUTING.md's example: a new kind of score is one module and a task."""

import json
from statistics import fmean

import pytest
from fastapi.testclient import TestClient
from pydantic import BaseModel

from tests.cli.test_printed import printed
from tests.pipeline.test_reconcile import reconciler
from tests.support.login import StandInAirflow, mounted
from tests.support.scores import mark_profiled, score
from tiltyard.cli import cards
from tiltyard.console.app import create_app
from tiltyard.errors import TiltyardError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.scores import scoring
from tiltyard.submission.record import PublicRecord


class Brevity(BaseModel):
    words: float
    samples: int


def brevity_of(*replies):
    return lambda job: Brevity(words=fmean(len(reply.split()) for reply in replies), samples=len(replies))


def broken(job):
    raise TiltyardError("no replies")


@pytest.fixture
def live(yard):
    mark_profiled(job := yard.live())
    return job


def scored(yard, live, user="system"):
    """A run of the DAG, up to the new task."""
    run = yard.run("family_friendly", {"submission_id": live.submission_id}, user)
    score(yard, live, run=run)
    return Job(yard.platform, run, live.submission_id)


def test_it_reaches_the_api_the_card_and_the_page(yard, live):
    scoring.measure(scored(yard, live), "brevity", brevity_of("one", "one two"))
    name = live.submission_id
    client = TestClient(
        mounted(create_app(yard.platform, StandInAirflow())), headers={"Authorization": "Bearer viewer"}
    )
    shown = [
        client.get(f"/tiltyard/api/models/{name}").json(),
        client.get("/tiltyard/api/submissions").json()["records"][0],
        client.get("/tiltyard/api/leaderboard").json()[name],
    ]
    fields = {"brevity_status": "success", "brevity_cause": None, "brevity_words": 1.5, "brevity_samples": 2}
    for each in shown:
        assert {name: each[name] for name in fields} == fields and each["other_scores"] == ["brevity"]
        assert not {"internal", "scores"} & each.keys()
        assert PublicRecord.model_validate_json(json.dumps(each)).public() == shown[-1]
    in_words = "status success, words 1.5, samples 2"
    assert f"Brevity {in_words}" in printed(cards.card(PublicRecord(**shown[0])))
    assert in_words in client.get(f"/tiltyard/submissions/{name}").text


def test_it_fails_alone_with_its_cause(yard, live):
    with pytest.raises(TiltyardError):
        scoring.measure(job := scored(yard, live), "brevity", broken)
    job.note_failure("measure_brevity", "no replies")
    scoring.settle(job, "family_friendly")
    record = live.record()
    assert (record.score_status("brevity"), record.score_cause("brevity")) == ("failed", "measure_brevity: no replies")
    assert record.family_friendly_status == "success"


def test_it_is_started_again_when_its_run_is_lost_and_skipped_when_the_model_rests(yard, live):
    scoring.begin(scored(yard, live), "brevity")
    assert [run["trigger_dag_id"] for run in reconciler(yard).restart_scores()] == ["tiltyard_family_friendly"]
    yard.act(live, "deactivate")
    assert live.record().score_status("brevity") == "skipped"


def test_a_submitters_second_run_is_shown_and_decides_nothing(yard, live):
    for reply in ("one two", "one"):
        scoring.measure(scored(yard, live, "owner"), "brevity", brevity_of(reply))
    assert (live.record().brevity_words, live.record().impartial.brevity_words) == (1, 2)


def test_its_end_does_not_fail_a_score_that_another_run_has_taken_over(yard, live):
    scoring.begin(first := scored(yard, live), "brevity")
    scoring.begin(scored(yard, live), "family_friendly")
    scoring.settle(first, "family_friendly")
    assert (live.record().score_status("brevity"), live.record().family_friendly_status) == ("failed", "running")
