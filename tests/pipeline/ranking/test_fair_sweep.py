"""Nobody loses a GPU by another's trick, or keeps one by their own."""

import time
from datetime import timedelta

import pytest

from tests.pipeline.ranking.helpers import CLEAR_ORDER, actions, start_test, sweep
from tiltyard.errors import InputError
from tiltyard.pipeline import holds, lifecycle
from tiltyard.pipeline.ranking import ab_tests, battles, judged_battles, rating
from tiltyard.pipeline.ranking.sweep import Sweep
from tiltyard.records import outbox, standings, submissions
from tiltyard.records.set_aside import Whose
from tiltyard.submission.runs import UP_SINCE_VARIABLE, now


def both_ways(yard):
    """A dry run's decisions, which must be those of the real sweep after it."""
    dry = sweep(yard, dry_run=True)
    dry.rate()
    planned = dry.deactivate()
    (real := sweep(yard)).rate()
    assert [(each.submission_id, each.action, each.reason) for each in real.deactivate()] == [
        (each.submission_id, each.action, each.reason) for each in planned
    ]
    return actions(planned)


def test_replies_of_any_length_are_ranked_and_retired(yard, field, vote):
    short = yard.live(model_name="short", max_output_tokens=32)
    yard.configure(keep_top=3)
    vote(CLEAR_ORDER + "short,worst,right\n" * 90 + "short,worst,left\n" * 10)
    assert both_ways(yard) == {short.submission_id: "deactivate"}
    assert short.record().ineligible_reason is None


def test_an_unranked_model_is_nobodys_rival_and_is_reported(yard, field, vote):
    _, middle, worst = field
    short = yard.live(model_name="short", max_output_tokens=32)
    yard.configure(keep_top=2, ranked_output_tokens=1024)
    vote(CLEAR_ORDER + "short,best,left\n" * 90 + "short,best,right\n" * 10)
    assert both_ways(yard) == {worst.submission_id: "deactivate"}
    assert (
        f"{middle.submission_id} by " in worst.record().status_reason
        and short.submission_id not in worst.record().status_reason
    )
    [holder] = sweep(yard).report([])["unranked"]
    assert (holder.submission_id, holder.remedy) == (short.submission_id, "set unrated_days to retire it")
    with yard.platform.db.read() as db:
        assert short.submission_id not in {name for pair in standings.upcoming_pairs(db) for name in pair}
    yard.configure(unrated_days=0)
    assert both_ways(yard) == {short.submission_id: "deactivate"}


@pytest.mark.parametrize(
    ("voters", "is_removed"), [(["ann"], False), (["ann", "ben", "owner"], False), (["ann", "ben", "cat", "dan"], True)]
)
def test_retirement_needs_several_voters_who_are_not_the_submitter(yard, field, vote, voters, is_removed):
    vote("".join(f"best,worst,left,{voter}\n" for voter in voters) * 50, ",voter")
    assert both_ways(yard) == ({field[2].submission_id: "deactivate"} if is_removed else {})


def test_a_voters_votes_can_be_set_aside_and_reinstated(yard, field, vote):
    vote("best,worst,left,ann\n" * 30 + "best,worst,right,ben\n" * 30, ",voter")
    counts = []
    for undo in (False, True):
        found = battles.set_votes_aside(yard.platform, Whose(voter="ben"), "admin", undo=undo)
        counts.append(([each.votes for each in found], field[0].record().num_battles))
    assert counts == [([30], 30), ([], 60)]
    with pytest.raises(InputError, match="no battle, chat or thumb has the voter 'bne'"):
        battles.set_votes_aside(yard.platform, Whose(voter="bne"), "admin")


def test_a_test_that_is_due_holds_nothing_in_a_dry_run_either_and_older_votes_do_not_end_it(yard, field, vote):
    best, middle, worst = field
    start_test(yard, [best, worst], battles=20)
    yard.act(best, "protect")
    vote(CLEAR_ORDER.replace("\n", ",2020-01-01\n"), ",timestamp")
    assert both_ways(yard) == {middle.submission_id: "deactivate", worst.submission_id: "spare"}
    vote("best,worst,left\n" * 20)
    assert both_ways(yard) == {worst.submission_id: "deactivate"}
    assert best.record().status == "protected", "it was protected by hand during the test"


def test_only_an_owners_or_an_operators_blend_holds_a_model(yard, field, vote):
    best, middle, worst = field
    vote(CLEAR_ORDER)

    def blend(user, member):
        return yard.live(user, submission_type="blend", submissions=[best.submission_id, member.submission_id])

    operators, strangers = blend("admin", middle), blend("stranger", worst)
    yard.act(strangers, "protect", "stranger")
    expected = {middle.submission_id: "spare"} | dict.fromkeys(
        [worst.submission_id, strangers.submission_id], "deactivate"
    )
    assert both_ways(yard) == expected
    assert (strangers.record().status, strangers.record().status_reason) == (
        "inactive",
        f"its member {worst.submission_id} was retired",
    )

    yard.act(operators, "deactivate", "admin")
    released, new = blend("stranger", middle), blend("stranger", middle)
    with yard.platform.db.write() as db:
        submissions.save(db, released.record().with_internal(holds_all_members=True))
    with pytest.raises(InputError, match=f"it is a member of {released.submission_id};"):
        yard.act(middle, "deactivate")
    yard.act(released, "deactivate", "stranger")
    yard.act(middle, "deactivate")
    assert new.record().status_reason == f"its member {middle.submission_id} was deactivated"


def test_a_submitters_hold_expires_with_a_notice_and_an_operators_does_not(yard, field, vote, monkeypatch):
    best, middle, worst = field
    vote(CLEAR_ORDER)
    with monkeypatch.context() as long_ago:
        long_ago.setattr(holds, "now", lambda: now() - timedelta(days=15))
        yard.act(worst, "protect")
        yard.act(middle, "protect", "admin")
        start_test(yard, [best, yard.live()], battles=1_000_000)
    yard.act(worst, "protect")
    assert both_ways(yard) == {middle.submission_id: "spare", worst.submission_id: "deactivate"}
    assert ab_tests.reports(yard.platform)[0].ended_at and best.record().status == "deployed"
    with yard.platform.db.write() as db:
        assert outbox.take_notice(db).text == f"{worst.submission_id} is no longer protected, as its protection expired"


def test_clearing_a_finished_action_does_not_repeat_it(yard, field):
    protected = yard.act(field[0], "protect")
    yard.act(field[0], "unprotect")
    deactivated = yard.act(field[1], "deactivate")
    yard.act(field[1], "redeploy")
    assert not any(lifecycle.act(yard.platform, job.run) for job in (protected, deactivated))
    assert [job.record().status for job in field[:2]] == ["deployed", "pending"]


def test_a_missed_or_backfilled_night_is_skipped(yard, monkeypatch):
    def is_on_time(minutes_late, run_type="scheduled"):
        run = yard.run("nightly_sweep", {}, "system").model_copy(
            update={"due_at": now() - timedelta(minutes=minutes_late)}
        )
        return Sweep.of(yard.platform, run).is_on_time(run_type)

    assert (is_on_time(5), is_on_time(120)) == (True, False)
    assert (is_on_time(0, "backfill"), is_on_time(120, "manual")) == (False, True)
    monkeypatch.setenv(UP_SINCE_VARIABLE, str(time.time() - 60))
    assert (is_on_time(0), is_on_time(5)) == (True, False)


def test_only_a_rating_that_was_shown_pins_the_scale(yard, field, vote):
    vote("worst,best,left\n" * 6 + "worst,middle,left\n" * 5)
    rating.refresh(yard.platform)
    vote(CLEAR_ORDER * 3)
    rating.refresh(yard.platform)
    assert sum(job.record().celo_rating for job in field) / 3 == pytest.approx(1114, abs=1)


def test_only_one_judges_votes_are_rated_together(yard, field, vote, ordered):
    yard.configure(deciding_votes="judge", battle_judge="ordered")
    vote("best,worst,right,judge,first\n" * 50, ",kind,voter")
    vote("best,worst,tie,judge,second\n" * 30, ",kind,voter")
    rating.refresh(yard.platform)
    assert (field[2].record().num_battles, field[2].record().num_wins) == (30, 0)
    assert judged_battles.fight_rounds(yard.platform, yard.run("battles", {}), 16) == 16
    assert sum(job.record().num_battles for job in field) == 2 * 16
    assert "3 judges have voted" in sweep(yard).report([])["warnings"][-1]


def test_combined_votes_rank_a_model_that_only_the_judge_has_seen(yard, field, vote):
    yard.configure(deciding_votes="combined")
    newcomer = yard.live(model_name="new")
    vote(CLEAR_ORDER)
    vote((CLEAR_ORDER + ("new,worst,right\n" * 9 + "new,worst,left\n") * 10).replace("\n", ",judge\n"), ",kind")
    assert both_ways(yard)[newcomer.submission_id] == "deactivate"
    record = newcomer.record()
    assert (record.rated_by, record.num_battles) == ("combined", 100) and record.celo_rating < field[
        2
    ].record().celo_rating
    assert "agrees with people" in sweep(yard).report([])["judge_agreement"]
