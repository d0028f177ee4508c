"""Pages read the stored fit. Decisions that act bring it up to date first."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.databases import on_sqlite
from tests.support.waiting import until
from tiltyard.pipeline.overview.report import next_sweep
from tiltyard.pipeline.ranking import compare, rating
from tiltyard.pipeline.ranking.sweep import Sweep
from tiltyard.records import battles, standings, submissions
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle


@pytest.fixture
def pair(yard):
    yard.configure(keep_top=1)
    return [yard.live(top_k=top_k).submission_id for top_k in (10, 11)]


def vote(yard, pair, winner, times):
    votes = (Battle(battle_id=f"{winner}{n}", left=pair[0], right=pair[1], winner=winner) for n in range(times))
    with yard.platform.db.append() as db:
        battles.add(db, votes)


def lead(console, pair):
    page = console.client("viewer").get("compare/verdict", params={"new": pair[0], "old": pair[1]}).text
    return re.search(r"lead</dt><dd>\s*(\S)", page)[1]


def leaving(decisions):
    return [each.submission_id for each in decisions if each.action == "deactivate"]


def test_a_small_arena_shows_a_vote_at_once(yard, console, pair):
    vote(yard, pair, "left", 1)
    assert lead(console, pair) == "+"
    vote(yard, pair, "right", 2)
    assert lead(console, pair) != "+"


def test_two_processes_that_fit_the_same_votes_add_one_point(yard, pair, monkeypatch):
    vote(yard, pair, "left", 100)
    with yard.platform.db.read() as db:
        records_before = submissions.find(db)
    rating.refresh(yard.platform)
    # The second had found no fit, and had read the records, before the first stored anything.
    monkeypatch.setattr(standings, "whole_fit", lambda *_, **__: None)
    monkeypatch.setattr(submissions, "find", lambda *_: records_before)
    rating.current_fit(yard.platform)
    with yard.platform.db.read() as db:
        assert [point.num_battles for point in standings.points_of(db, pair[0])] == [100]


@pytest.mark.parametrize("decision", ["sweep", "compare"])
def test_a_large_arenas_forecast_lags_and_its_decisions_do_not(yard, pair, monkeypatch, decision):
    monkeypatch.setattr(rating, "is_small", lambda platform: False)
    vote(yard, pair, "left", 100)
    first = next_sweep(yard.platform, now())
    vote(yard, pair, "right", 900)
    lagging = next_sweep(yard.platform, now())
    assert (lagging.fitted_at, leaving(lagging.decisions)) == (first.fitted_at, [pair[1]])

    if decision == "sweep":
        tonight = Sweep.of(yard.platform, yard.run("nightly_sweep", {"dry_run": True}, "system"))
        assert leaving(tonight.deactivate()) == [pair[0]]
    else:
        assert compare.report(yard.platform, yard.run("compare", {"new": pair[0], "old": pair[1]})).verdict == "worse"
    assert leaving(next_sweep(yard.platform, now()).decisions) == [pair[0]]


@on_sqlite
def test_a_fit_of_another_kind_of_vote_is_not_served(yard, pair, monkeypatch):
    monkeypatch.setattr(rating, "is_small", lambda platform: False)
    vote(yard, pair, "left", 100)
    rating.refresh(yard.platform)
    yard.configure(deciding_votes="judge")
    assert next_sweep(yard.platform, now()).decisions == []


@on_sqlite
def test_a_look_at_a_large_arena_has_another_process_rate_it(yard, console, pair, monkeypatch):
    monkeypatch.setattr(rating, "is_small", lambda platform: False)
    monkeypatch.setenv("TILTYARD_HOME", str(yard.platform.settings.home))
    monkeypatch.setenv("TILTYARD_DATABASE_URL", yard.platform.settings.records_url)
    vote(yard, pair, "left", 1)
    before = rating.current_fit(yard.platform).fitted_at
    vote(yard, pair, "right", 2)
    assert "Its ratings count the votes up to" in console.client("viewer").get("operations/computed").text

    def is_refitted():
        with yard.platform.db.read() as db:
            return standings.last_fit(db).fitted_at > before

    until(is_refitted, 120)
    assert lead(console, pair) != "+"


def test_a_small_arenas_forecast_waits_for_no_writer(yard, pair):
    vote(yard, pair, "left", 100)
    with ThreadPoolExecutor(1) as pool, yard.platform.db.write():
        assert leaving(pool.submit(next_sweep, yard.platform, now()).result(50).decisions) == [pair[1]]
