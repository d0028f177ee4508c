import uuid
from datetime import timedelta

import numpy as np
import pytest

from tests.support.databases import on_sqlite
from tests.support.installation import Installation
from tiltyard.arena.wilson import wilson_interval
from tiltyard.errors import InputError
from tiltyard.pipeline.ranking import ab_tests
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records import battles, history
from tiltyard.submission.messages import Conversation
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle


@pytest.fixture
def pair(yard):
    return yard.live(), yard.live()


def start(yard, pair, user="owner", **end):
    yard.act(pair[0], "protect", user, test="heat", rivals=[pair[1].submission_id], **end)


def fight(yard, pair, winners, **fields):
    sides = {"left": pair[0].submission_id, "right": pair[1].submission_id}
    with yard.platform.db.write() as db:
        battles.add(db, [Battle(battle_id=uuid.uuid4().hex, winner=each, **sides, **fields) for each in winners])


def result(yard):
    [test] = ab_tests.reports(yard.platform)
    return test.results[0]


def test_a_test_of_six_battles_stores_the_first_six(yard, pair):
    start(yard, pair, battles=6)
    fight(yard, pair, ["left"] * 5 + ["tie"] + ["right"] * 3)
    assert ab_tests.reports(yard.platform)[0].battles_fought == 6
    ab_tests.end_those_due(yard.platform)
    [test] = ab_tests.reports(yard.platform)
    assert test.ended_at and test.stopped_by is None
    assert (result(yard).first_wins, result(yard).ties, result(yard).second_wins) == (5, 1, 0)


def test_battles_after_its_date_do_not_count(yard, pair):
    start(yard, pair, until=(now() + timedelta(days=1)).isoformat())
    fight(yard, pair, ["left"])
    fight(yard, pair, ["right"], timestamp=now() + timedelta(days=2))
    with yard.platform.db.write() as db:
        ab_tests.end_what_is_over(db, now() + timedelta(days=3))
    assert (result(yard).first_wins, result(yard).second_wins) == (1, 0)


def test_a_judges_battles_on_one_conversation_are_one_piece_of_evidence(yard, pair):
    yard.configure(deciding_votes="judge")
    start(yard, pair, battles=400)
    for number, winner in enumerate(["left"] * 10 + ["right"] * 6 + ["tie"] * 4):
        fight(yard, pair, [winner] * 20, kind="judge", voter="judge", conversation=Conversation(memory=str(number)))
    ab_tests.end_those_due(yard.platform)
    found = result(yard)
    assert (found.first_wins, found.first_share) == (200, 0.6)
    assert (found.low, found.high) == pytest.approx((0.3866, 0.7812), abs=1e-4)  # Wilson's, for 12 of 20


@on_sqlite
def test_stopping_at_the_first_lead_does_not_make_one(yard, pair):
    start(yard, pair, battles=1000)
    fight(yard, pair, ["left"] * 15 + ["right"] * 5)
    assert wilson_interval(0.75, 20)[0] > 0.5 > result(yard).low
    yard.act(pair[0], "unprotect", test="heat")
    assert result(yard).low < 0.5

    counts = np.arange(1, 1001)
    wins = np.random.default_rng(0).integers(2, size=(2000, 1000)).cumsum(axis=1)
    # Wilson's interval leaves out a half just when this score is beyond its z.
    scores = abs(2 * wins - counts) / np.sqrt(counts)
    assert (scores > [ab_tests.z_for_any_look(count) for count in counts]).any(axis=1).mean() < 0.05
    assert (scores > 1.96).any(axis=1).mean() > 0.4


@on_sqlite
def test_only_its_starter_or_an_operator_stops_a_test_and_is_named(yard, pair, tmp_path):
    yard.configure(operators=["admin", "second"])
    start(yard, pair, "admin", battles=100)
    with pytest.raises(Forbidden, match="only an operator may stop the A/B test that admin started"):
        yard.act(pair[0], "unprotect", "owner", test="heat")
    assert [job.record().status for job in pair] == ["protected", "protected"]

    yard.act(pair[0], "unprotect", "second", test="heat")
    assert [job.record().status for job in pair] == ["deployed", "deployed"]
    assert "heat was stopped by second" in Installation(tmp_path).command("ab-test", "show", "heat").stdout
    with yard.platform.db.read() as db:
        assert "A/B test heat was stopped by second" in [
            item.entry for item in history.log_of(db, pair[1].submission_id)
        ]


@on_sqlite
def test_an_operators_test_of_a_blend_cannot_be_ended_through_a_member(yard, pair):
    blend = yard.live("stranger", submission_type="blend", submissions=[job.submission_id for job in pair])
    start(yard, (blend, yard.live()), "admin", battles=100)
    with pytest.raises(InputError, match="it is a member of"):
        yard.act(pair[0], "deactivate")
