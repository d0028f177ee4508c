import asyncio
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.pipeline.ranking.helpers import CLEAR_ORDER, actions, start_test, sweep, use_conversations
from tests.support.scores import mark_profiled
from tests.support.stand_in_models import reply_with
from tiltyard.errors import InputError, TransientError
from tiltyard.pipeline.deployments.chat import open_battle
from tiltyard.pipeline.learning.exports import training_rows, whole_battles
from tiltyard.pipeline.ranking import ab_tests, battles, judged_battles, rating
from tiltyard.pipeline.ranking.sweep import Sweep
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records import battles as stored
from tiltyard.records import decisions, standings
from tiltyard.submission.messages import Conversation
from tiltyard.submission.runs import now


def test_a_file_is_imported_once_and_rated(yard, field, vote):
    assert [vote(CLEAR_ORDER), vote(CLEAR_ORDER)] == [400, 0]
    assert list(training_rows(yard.platform, for_operator=True)) == [], "votes without texts teach nothing"
    rating.refresh(yard.platform)
    best, middle, worst = (job.record() for job in field)
    assert best.celo_rating_low > middle.celo_rating > worst.celo_rating_high
    assert (best.num_battles, best.num_wins, best.rated_by, best.ineligible_reason) == (220, 180, "human", None)
    assert list(best.ratings) == ["human"]
    rating.refresh(yard.platform)
    with yard.platform.db.read() as db:
        assert len(standings.points_of(db, best.submission_id)) == 1


def test_too_few_battles_give_counts_but_no_rating(yard, field, vote):
    vote("best,worst,left\n" * 3)
    rating.refresh(yard.platform)
    record = field[0].record()
    assert (record.celo_rating, record.win_ratio, record.ineligible_reason) == (None, 1, "num_battles < 20")


def test_an_unknown_name_refuses_the_whole_file(yard, field, vote):
    with pytest.raises(InputError, match="line 3: unknown submission 'wurst'; did you mean 'worst'"):
        vote("best,worst,left\nbest,wurst,left\n")
    assert list(whole_battles(yard.platform, for_operator=True)) == []


def test_a_battle_takes_one_vote_from_the_user_who_asked(yard, field, monkeypatch):
    async def own_id(route, body, say):
        return route.submission_id

    reply_with(monkeypatch, own_id)
    battle, _ = asyncio.run(open_battle(yard.platform, Conversation(memory="m"), "someone"))
    with pytest.raises(Forbidden):
        battles.cast_vote(yard.platform, battle.battle_id, "left", "stranger")
    battles.cast_vote(yard.platform, battle.battle_id, "right", "someone")
    with pytest.raises(stored.AlreadyVoted):
        battles.cast_vote(yard.platform, battle.battle_id, "left", "someone")
    [row] = training_rows(yard.platform, for_operator=True)
    assert [row[side][0]["content"] for side in ("chosen", "rejected")] == [battle.right, battle.left]
    assert (row["prompt"], row["chosen_model"]) == ([{"role": "system", "content": "m"}], battle.right)


def test_the_sweep_deactivates_losers_spares_the_protected_and_tears_down_later(yard, field, vote):
    _, middle, worst = field
    vote(CLEAR_ORDER)
    yard.act(middle, "protect")
    yard.configure(retention_days=0)
    expected = {worst.submission_id: "deactivate", middle.submission_id: "spare"}
    assert actions(sweep(yard, dry_run=True).deactivate()) == expected
    assert worst.record().status == "deployed"

    tonight = sweep(yard)
    assert actions(tonight.deactivate()) == actions(tonight.deactivate()) == expected
    assert tonight.tear_down() == []
    assert (worst.record().status, middle.record().status, yard.holdings()[0]) == ("inactive", "protected", 1)
    with yard.platform.db.read() as db:
        [decision] = decisions.find(db, action="deactivate")
    assert (decision.numbers["votes"], decision.reason) == ("human", worst.record().status_reason)
    assert actions(sweep(yard).tear_down()) == {worst.submission_id: "teardown"}


def test_the_cap_on_removals_holds_across_runs_in_one_night(yard, field, vote):
    vote(CLEAR_ORDER)
    yard.configure(max_removals=1)
    sweep(yard).deactivate()
    sweep(yard).deactivate()
    assert [job.record().status for job in field] == ["deployed", "deployed", "inactive"]


def test_a_live_blends_members_are_spared(yard, field, vote):
    vote(CLEAR_ORDER)
    yard.live(submission_type="blend", submissions=[job.submission_id for job in field[1:]])
    assert set(actions(sweep(yard).deactivate()).values()) == {"spare"}


def test_the_stalest_profiles_are_renewed_within_the_budget(yard, field):
    for job, days in zip(field, (40, 5, 50), strict=True):
        mark_profiled(job, profiled_at=now() - timedelta(days=days))
    yard.configure(reprofile_budget=1)
    tonight = sweep(yard)
    tonight.reprofile()
    assert [run["conf"] for run in tonight.profiles_to_start()] == [{"submission_id": field[2].submission_id}]


def test_the_sweep_warns_of_lag_and_is_for_operators(yard, field):
    assert [warning.split()[0] for warning in sweep(yard).lag_warnings()] == ["Votes", "Removals"]
    with pytest.raises(Forbidden):
        Sweep.of(yard.platform, yard.run("nightly_sweep", {}, "owner"))


def test_judged_battles_resume_after_an_outage_and_stop_when_the_case_is_clear(yard, field, ordered):
    run, ordered.verdicts = yard.run("battles", {}), 10
    with pytest.raises(TransientError, match="6 of 16 battles got no vote: the judge is down"):
        judged_battles.fight_rounds(yard.platform, run, 16)
    ordered.verdicts = 10_000
    assert judged_battles.fight_rounds(yard.platform, run, 16) == 16
    assert ordered.verdicts == 10_000 - 6
    assert judged_battles.fight_rounds(yard.platform, run, 5_000) < 1_000

    record = field[2].record()
    assert (record.num_battles, record.celo_rating, list(record.ratings)) == (0, None, ["judge"])
    assert sweep(yard).deactivate() == []
    yard.configure(deciding_votes="judge")
    assert actions(sweep(yard).deactivate())[record.submission_id] == "deactivate"


def test_an_ab_test_holds_its_members_until_its_battle_count_then_reports_and_releases(yard, field, vote):
    best, middle, worst = field
    vote("best,worst,right\n" * 5)
    yard.act(best, "protect")
    with pytest.raises(Forbidden):
        start_test(yard, [best, worst], "stranger", battles=100)
    start_test(yard, [best, worst], battles=100)
    with pytest.raises(InputError, match="held by the A/B test 'warmer'"):
        yard.act(worst, "unprotect")
    vote("best,worst,left\n" * 40 + "worst,best,right\n" * 40 + "best,middle,left\n" * 50)
    ab_tests.end_those_due(yard.platform)
    assert worst.record().status == "protected"

    vote("worst,best,left\n" * 18 + "worst,best,tie\n" * 2)
    sweep(yard).rate()
    assert [job.record().status for job in (best, middle, worst)] == ["protected", "deployed", "deployed"]
    vote("worst,best,left\n")
    [result] = ab_tests.reports(yard.platform)[0].results
    assert (result.first_wins, result.second_wins, result.ties) == (80, 18, 2)
    assert (result.first_share, result.low, result.high) == pytest.approx((0.81, 0.7222, 0.8749), abs=1e-4)


def test_an_ab_test_ends_at_its_date_and_a_judge_fights_for_it(yard, field, ordered, monkeypatch):
    yard.configure(deciding_votes="judge", keep_top=10, retire_min_battles=1, rating_min_battles=1)
    use_conversations(yard, 2)
    start_test(yard, field[:2], until=(now() + timedelta(days=1)).isoformat())
    assert judged_battles.fight_rounds(yard.platform, yard.run("battles", {}), 200) == 200
    assert ab_tests.reports(yard.platform)[0].battles_fought > 100
    monkeypatch.setattr(ab_tests, "now", lambda: now() + timedelta(days=2))
    ab_tests.end_those_due(yard.platform)
    assert field[0].record().status == "deployed"


def test_judged_battles_stop_on_the_clock_and_succeed(yard, field, ordered, monkeypatch):
    hours = iter(range(0, 100, 2))
    monkeypatch.setattr(judged_battles, "time", SimpleNamespace(monotonic=lambda: 3600 * next(hours)))
    fought = judged_battles.fight_rounds(yard.platform, yard.run("nightly_sweep", {}), 20_000)
    assert fought == 2 * yard.platform.settings.battles_per_round
