"""`compare --judge people`. The votes are simulated: a stand-in's reply is its model's id, which the voter reads."""

from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.pipeline.ranking.helpers import compared, use_conversations
from tests.support.databases import on_sqlite
from tests.support.datasets import add_traffic, chatted
from tests.support.gateways import all_rows, move_alias, new_key
from tests.support.scores import answer
from tiltyard.errors import InputError, RequestFailed, TransientError, Unavailable
from tiltyard.pipeline.app_users import AppUser, forget
from tiltyard.pipeline.ranking import compare, judged_battles, tune, voting
from tiltyard.pipeline.ranking.battles import cast_vote, set_votes_aside
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records import battles, tables, vote_queue
from tiltyard.records.set_aside import Whose
from tiltyard.submission.runs import now


def start(yard, user="owner", **conf):
    run = yard.run("compare", {"new": "best", "old": "middle", "judge": "people"} | conf, user)
    assert compare.needs_judge(yard.platform, run) and compare.fight(yard.platform, run)
    return run


def take(yard, user):
    return voting.next_battle(yard.platform, user, may_read_traffic=user == "admin").battle


def cast(yard, user, count=1, winner=None):
    """For the new model, unless a `winner` is given."""
    for _ in range(count):
        battle = take(yard, user)
        cast_vote(
            yard.platform,
            battle.battle_id,
            winner or ("left" if battle.left_reply < battle.right_reply else "right"),
            user,
        )


def rows(yard):
    with yard.platform.db.read() as db:
        return [
            db.scalar(sa.select(sa.func.count()).select_from(each)) for each in (tables.battles, tables.transcripts)
        ]


def test_an_operator_alone_reaches_a_verdict_on_their_own_model_and_the_rest_is_withdrawn(yard, scored):
    yard.configure(operators=["admin", "owner"])
    move_alias(yard, "promote", "middle")
    run, votes = start(yard), 0
    assert compare.fight(yard.platform, run) and rows(yard) == [40, 40]
    assert compared(yard, "best", "middle", battles=0).verdict == "undecided"
    while compare.tend_queue(yard.platform, run):
        cast(yard, "owner")
        votes += 1
    for _ in range(2):
        compare.withdraw_queue(yard.platform, run)
    found = compare.report(yard.platform, run)
    assert (found.verdict, found.judge, found.wins, found.examples) == ("better", "people", votes, [])
    assert votes < 16 and rows(yard) == [votes, votes] and take(yard, "owner") is None
    with yard.platform.db.read() as db:
        assert {(each.kind, each.voter, each.has_texts) for each in battles.voted(db)} == {("human", "owner", True)}
    move_alias(yard, "promote", "best", if_compared=True)


@on_sqlite
def test_a_submitter_gets_no_battle_and_no_one_viewer_decides(yard, scored):
    run = start(yard)
    assert take(yard, "owner") is None
    with pytest.raises(Forbidden):
        cast_vote(yard.platform, take(yard, "friend").battle_id, "left", "owner")
    cast(yard, "friend", 30)
    assert compare.tend_queue(yard.platform, run) and not compare.report(yard.platform, run).passes
    cast(yard, "ann", 6)
    cast(yard, "ben", 6)
    assert not compare.tend_queue(yard.platform, run) and compare.report(yard.platform, run).verdict == "better"
    set_votes_aside(yard.platform, Whose(voter="ann"), "admin")
    assert compare.report(yard.platform, run).verdict == "undecided"


@on_sqlite
def test_many_votes_on_a_few_conversations_pass_nothing_through_the_ratings(yard, scored):
    use_conversations(yard, 4)
    run = start(yard)
    for voter in "abcdefgh":
        cast(yard, voter, 5)
    found = compare.report(yard.platform, run)
    assert (found.verdict, found.wins, found.conversations) == ("undecided", 40, 4)


@on_sqlite
def test_the_votes_of_an_operator_who_is_one_no_longer_do_not_pass_their_model(yard, scored):
    yard.configure(operators=["owner"])
    run = start(yard)
    cast(yard, "owner", 20)
    yard.configure(operators=[])
    assert compare.report(yard.platform, run).verdict == "undecided"


def test_voters_hold_different_battles_and_a_skip_or_a_lapse_frees_them(yard, scored, monkeypatch):
    start(yard, battles=3)
    ann, ben = take(yard, "ann"), take(yard, "ben")
    assert ann != ben and take(yard, "ann") == ann
    with pytest.raises(InputError, match="holds no battle"):
        voting.skip(yard.platform, ann.battle_id, "ben")
    voting.skip(yard.platform, ann.battle_id, "ann")
    assert take(yard, "ann") not in (ann, ben, None) and take(yard, "cy") is None

    monkeypatch.setattr(vote_queue, "now", lambda: now() + 2 * vote_queue.LEASE)
    assert take(yard, "cy") == ben
    for battle, user in ((ben, "ben"), (ann, "ann")):
        with pytest.raises(Forbidden):
            cast_vote(yard.platform, battle.battle_id, "tie", user)


@on_sqlite
def test_more_replies_come_within_the_budget_on_fresh_conversations_and_shuffled_sides(yard, scored):
    use_conversations(yard, 100)
    run, seen = start(yard, battles=44, margin=0), []
    while compare.tend_queue(yard.platform, run):
        seen.append(take(yard, "admin"))
        cast(yard, "admin", winner="tie")
    assert len({each.conversation.key for each in seen}) == len(seen) == 44
    sides = "".join("lr"[each.left_reply < each.right_reply] for each in seen)
    assert "ll" in sides and "rr" in sides
    assert compare.report(yard.platform, run).ties == 44


@on_sqlite
def test_the_voting_ends_at_its_time_limit_and_reconcile_withdraws_a_lost_runs_queue(yard, scored, monkeypatch):
    run = start(yard, battles=8)
    yard.configure(reconcile_grace_seconds=0)
    Reconciler(yard.platform, lambda run: True).withdraw_lost_queues()
    assert compare.tend_queue(yard.platform, run)
    for module in (compare, voting):
        monkeypatch.setattr(module, "now", lambda: now() + timedelta(days=3))
    assert not compare.tend_queue(yard.platform, run) and take(yard, "admin") is None
    Reconciler(yard.platform, lambda run: False).withdraw_lost_queues()
    assert rows(yard) == [0, 0]


@on_sqlite
def test_a_missing_reply_is_shown_as_such_and_an_outage_queues_nothing(yard, scored, monkeypatch):
    errors = [Unavailable("it is down")]

    def chat(platform, name, conversation, limit=None):
        if name == scored[1].submission_id and (limit is None or isinstance(errors[0], Unavailable)):
            raise errors[0]
        return answer("Hello")

    monkeypatch.setattr(judged_battles, "chat", chat)
    with pytest.raises(TransientError, match="does not answer at all"):
        start(yard)
    assert rows(yard) == [0, 0]
    errors[0] = RequestFailed("the server answered 500")
    run = start(yard, battles=8)
    battle = take(yard, "admin")
    assert {battle.left_reply, battle.right_reply} == {"Hello", None}
    cast(yard, "admin", winner="left" if battle.left_reply else "right")
    assert ((found := compare.report(yard.platform, run)).wins, found.failed_battles) == (1, 1)


@on_sqlite
def test_people_judge_no_search_and_nothing_where_no_text_is_kept(yard, field):
    with pytest.raises(InputError, match="people cannot judge a search"):
        tune.check(
            yard.platform, yard.run("tune", {"submission_id": "best", "space": {"top_k": [3]}, "judge": "people"})
        )
    yard.configure(gateway_text_days=0)
    with pytest.raises(InputError, match="gateway_text_days is 0"):
        start(yard)


@on_sqlite
def test_a_set_from_traffic_is_for_operators_gives_no_examples_and_is_forgotten(yard, scored, ordered):
    new_key(yard)
    chatted(yard, "ann", *(f"ann's secret {number}" for number in range(12)))
    chatted(yard, "ben", "ben's secret")
    add_traffic(yard)
    with pytest.raises(Forbidden, match="from traffic"):
        start(yard, dataset="live")
    found = compared(yard, "best", "worst", "admin", dataset="live")
    assert (found.verdict, found.dataset, found.examples) == ("better", "live", [])

    run = start(yard, "admin", dataset="live", battles=13)
    assert take(yard, "viewer") is None
    cast(yard, "admin", 2)
    assert "secret" in take(yard, "admin").conversation.last_text
    for user in ("ann", "ben"):
        forget(yard.platform, AppUser(user=user))
    assert take(yard, "admin") is None and "secret " not in all_rows(yard.platform)
    with pytest.raises(InputError, match="have expired or been erased"):
        compare.tend_queue(yard.platform, run)
