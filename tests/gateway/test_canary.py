"""What rolls a canary back, besides its errors."""

import pytest
import sqlalchemy as sa

from tests.gateway.canary_simulation import Side, chats_until_rollback
from tests.support.databases import on_sqlite
from tests.support.gateways import move_alias, new_key
from tests.support.guarded_chats import chat, store
from tests.support.judge_service import BAD_PHRASE
from tests.support.provider import HOSTED, whole
from tests.support.waiting import until
from tiltyard.gateway import canary
from tiltyard.gateway.canary import RULES, Rule, roll_back_bad_canaries
from tiltyard.pipeline.alias_reports import alias_reports
from tiltyard.records import aliases, set_aside
from tiltyard.records.gateway import completions, keys


class Trial:
    def __init__(self, yard):
        self.yard = yard
        self.main, self.canary = (yard.live().submission_id for _ in range(2))
        new_key(yard)
        move_alias(yard, "promote", self.main)
        move_alias(yard, "promote", self.canary, share=0.5)

    def add(self, model, users, measure="stopped", is_bad=False, **fields):
        """One chat for each of the users."""
        fields = {"guard": "replaced" if is_bad and measure == "stopped" else "passed"} | fields
        ratings = {"appropriate": {"appropriate": not is_bad}, "thumbs": {"thumbs_up": not is_bad}}.get(measure, {})
        store(self.yard, [chat(self.yard, model, user and f"{model} {user}", **fields) for user in users], **ratings)

    def cause(self):
        roll_back_bad_canaries(self.yard.platform.db)
        with self.yard.platform.db.read() as db:
            return aliases.history(db, "production")[-1].reason


@pytest.fixture
def trial(yard):
    return Trial(yard)


@pytest.mark.parametrize("measure", RULES)
def test_many_users_roll_a_canary_back_and_one_cannot(trial, measure):
    trial.add(trial.main, range(1, 201), measure)
    trial.add(trial.canary, range(1, 11), measure)
    trial.add(trial.canary, ["troll"] * 100, measure, is_bad=True, seconds=5)
    assert trial.cause() is None
    trial.add(trial.canary, range(11, 20), measure, is_bad=True)
    numbers = "109 of 119 (50.0% on average over 20 users), against 0 of 200 (0.0% on average over 200 users)"
    assert trial.cause().endswith(f"{RULES[measure].words} {numbers}")


@on_sqlite
@pytest.mark.parametrize("measure", RULES)
def test_only_heard_users_count_through_the_alias_since_the_canary_began(yard, trial, measure):
    trial.add(trial.main, range(1, 201), measure)
    for elsewhere in ({"alias": None}, {"alias": "staging"}, {"days_ago": 1}):
        trial.add(trial.canary, range(1, 21), measure, is_bad=True, **elsewhere)
    assert trial.cause() is None
    trial.add(trial.canary, [None] * 20, measure, is_bad=True)
    for change, is_rolled_back in ((set_aside.add, False), (lambda db, whose, _: set_aside.remove(db, whose), True)):
        with yard.platform.db.append() as db:
            change(db, set_aside.Whose(key="app"), "admin")
        assert bool(trial.cause()) == is_rolled_back


@on_sqlite
def test_a_gateway_rolls_back_a_rude_canary_and_keeps_what_it_stopped(yard, models, provider, judge, start_gateway):
    provider.rule, rude = lambda body: whole(content=BAD_PHRASE), yard.live(**HOSTED).submission_id
    move_alias(yard, "promote", "a")
    move_alias(yard, "promote", rude, share=0.5)
    gateway = start_gateway(family_friendly_judge_url=judge.url)
    gateway.client.headers["Authorization"] = f"Bearer {new_key(yard, 'kids', guard=True)}"
    assert {gateway.answerer("production", user=str(user)) for user in range(50)} == {models[0], rude}
    assert "the guard stopped" in until(lambda: alias_reports(yard.platform)[0].history[-1].reason)
    with yard.platform.db.read() as db:
        [latest] = completions.latest_stopped(db, rude, "production", 1)
    assert (latest.guard, latest.turn, [each.text for each in latest.replies]) == (
        "filtered",
        "Hello",
        [BAD_PHRASE] * 2,
    )


@on_sqlite
def test_one_users_long_replies_and_second_tries_do_not_make_a_canary_slow(trial):
    for guard in (None, "passed"):
        trial.add(trial.main, range(1, 101), guard=guard)
        trial.add(trial.canary, ["novelist"] * 100, guard=guard, seconds=5)
    trial.add(trial.main, range(101, 1001), is_bad=True)
    trial.add(trial.canary, range(1, 31), is_bad=True, seconds=5)
    assert trial.cause() is None


@on_sqlite
def test_a_canary_stays_while_the_other_side_has_nothing_to_compare(trial):
    trial.add(trial.main, range(1, 201), guard=None)
    trial.add(trial.canary, range(1, 21), is_bad=True)
    assert trial.cause() is None


@on_sqlite
def test_a_bad_spell_of_both_sides_is_not_held_against_the_smaller(trial, monkeypatch):
    monkeypatch.setattr(canary, "LATEST_MEASURED", 100)
    for model in (trial.canary, trial.main):
        trial.add(model, range(1, 31), is_bad=True)
        trial.add(model, range(31, 61), seconds=5)
    trial.add(trial.main, range(61, 161))
    trial.add(trial.canary, range(61, 66))
    assert trial.cause() is None


@on_sqlite
@pytest.mark.parametrize(
    ("guard", "other", "words"), [("passed", None, "users behind the guard"), (None, "passed", "users")]
)
def test_guarded_replies_are_timed_only_against_guarded_ones(trial, guard, other, words):
    trial.add(trial.main, range(1, 101), guard=other)
    trial.add(trial.canary, range(1, 31), guard=guard, seconds=5)
    assert trial.cause() is None
    trial.add(trial.main, range(1, 31), guard=guard)
    assert trial.cause().endswith(f"its median answer took 5.00 s for 30 {words}, against 1.00 s")


def test_a_canary_that_a_guarded_app_gives_up_on_is_slow(yard, trial):
    with yard.platform.db.append() as db:
        keys.update(db, "app", keys.KeyLimits(guard=True))
    trial.add(trial.main, range(1, 31))
    trial.add(trial.canary, range(1, 31), guard=None, seconds=10)
    assert trial.cause().endswith("its median answer took 10.00 s for 30 users behind the guard, against 1.00 s")


@on_sqlite
def test_the_check_and_the_stopped_texts_read_no_more_as_traffic_grows(yard, trial, monkeypatch):
    monkeypatch.setattr(canary, "LATEST_MEASURED", 100)
    steps = []
    sa.event.listen(
        yard.platform.db.engine, "checkout", lambda sqlite, *_: sqlite.set_progress_handler(lambda: steps.append(1), 10)
    )

    def cost():
        for guard in ("passed", None):
            trial.add(trial.main, range(1, 1001), guard=guard)
        steps.clear()
        assert trial.cause() is None
        with yard.platform.db.read() as db:
            assert len(list(completions.latest_stopped(db, trial.main, None, 50))) == 1
            assert len(list(completions.export(db, only_stopped=True))) == 1
        return len(steps)

    trial.add(trial.main, [1], is_bad=True)
    assert cost() == pytest.approx(cost(), rel=0.02)


def test_the_simulation_tallies_as_the_gateway_does(trial, monkeypatch):
    side, seen = Side(), []
    for user, is_bad in [(1, True), (1, False), (1, False), (2, False), (3, True), (3, True)]:
        side.add(0, user, is_bad)
        trial.add(trial.canary, [user], is_bad=is_bad)
    monkeypatch.setattr(Rule, "fault", lambda rule, tally, _: seen.append(tally))
    trial.cause()
    assert seen[0] == pytest.approx(side.tally)


@pytest.mark.parametrize(
    ("measure", "main", "worse", "troll", "rollbacks"),
    [
        ("stopped", 0.02, 0.02, 0.1, 0),
        ("thumbs", 0.3, 0.3, 0, 0),
        ("stopped", 0.02, 0.3, 0, 20),
        ("thumbs", 0.3, 0.7, 0, 20),
    ],
)
def test_simulated_users_roll_back_only_a_worse_canary(measure, main, worse, troll, rollbacks):
    ends = [chats_until_rollback(RULES[measure], seed, main, worse, 4000, 0.2, troll=troll) for seed in range(20)]
    assert sum(map(bool, ends)) == rollbacks
