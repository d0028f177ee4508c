import random

import pytest

from tests.support.gateways import move_alias
from tests.support.waiting import until
from tiltyard.errors import InputError
from tiltyard.gateway import canary
from tiltyard.pipeline import lifecycle
from tiltyard.pipeline.alias_reports import alias_reports
from tiltyard.pipeline.deployments.revive import revive
from tiltyard.pipeline.ranking.contenders import contenders
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records import outbox, submissions
from tiltyard.router.table import RoutingTable


@pytest.fixture
def three(yard):
    return [yard.live(model_name=name) for name in ("first", "second", "third")]


def production(yard):
    [report] = alias_reports(yard.platform)
    return report


def test_each_rollback_goes_one_further_back_and_every_move_is_on_record(yard, three):
    first, second, third = (job.submission_id for job in three)
    for name in (first, "second", third, third):
        move_alias(yard, "promote", name)
    assert (production(yard).submission_id, production(yard).previous) == (third, second)
    run = move_alias(yard, "rollback")
    lifecycle.act(yard.platform, run)
    assert (production(yard).submission_id, production(yard).previous) == (second, first), "a retry moves nothing"
    move_alias(yard, "promote", third, share=0.1)
    move_alias(yard, "rollback")
    assert (production(yard).submission_id, production(yard).canary) == (second, None)
    assert [(move.actor, move.action, move.submission_id, move.share) for move in production(yard).history[2:]] == [
        ("admin", "promote", third, None),
        ("admin", "rollback", second, None),
        ("admin", "promote", third, 0.1),
        ("admin", "rollback", second, None),
    ]


def test_moves_that_are_refused(yard, three):
    first, second, _ = three
    yard.act(second, "deactivate")
    with pytest.raises(Forbidden, match="only an operator"):
        move_alias(yard, "promote", "first", user="owner")
    move_alias(yard, "promote", "first")
    for action, conf, cause in [
        ("promote", {"submission_id": "second"}, "it is inactive"),
        ("promote", {"submission_id": "third", "alias": "arena"}, "reserved"),
        ("promote", {"submission_id": "third", "alias": "tiny_v9"}, "as a submission id does"),
        ("promote", {"submission_id": "third", "alias": "new", "share": 0.5}, "needs a model beside it"),
        ("promote", {"submission_id": first.submission_id, "share": 0.5}, "cannot be its canary"),
        ("promote", {"submission_id": "third", "share": 10}, "share"),
        ("promote", {}, "submission_id is required"),
        ("rollback", {}, "no previous model"),
        ("rollback", {"alias": "prodution"}, "did you mean 'production'"),
    ]:
        with pytest.raises(InputError, match=cause):
            move_alias(yard, action, **conf)


def test_what_an_alias_needs_stays_live_until_it_is_let_go(yard, three):
    for name, share in (("first", None), ("second", None), ("third", 0.5)):
        move_alias(yard, "promote", name, share=share)
    for job in three:
        for action in ("deactivate", "teardown"):
            with pytest.raises(InputError, match="the alias production"):
                yard.act(job, action, "admin")
    for _ in range(5):
        yard.platform.servers.kill(three[0].record().deployment_id)
        revive(yard.platform, three[0].record().deployment_id)
    with yard.platform.db.read() as db:
        assert ["the alias production" in each.spared for each in contenders(db)] == [True] * 3

    move_alias(yard, "unalias", "first")
    assert yard.act(three[0], "deactivate").record().status == "inactive"
    move_alias(yard, "unalias")
    assert [yard.act(job, "teardown").record().status for job in three] == ["torndown"] * 3


def test_an_id_wins_over_an_alias_and_an_alias_over_a_name(yard, three):
    first, second, _ = (job.submission_id for job in three)
    yard.live(model_name=first), yard.live(model_name="third")
    move_alias(yard, "promote", second, alias="first")
    with yard.platform.db.read() as db:
        assert [submissions.named(db, name).submission_id for name in (first, "first", "second")] == [
            first,
            second,
            second,
        ]
        with pytest.raises(InputError, match="several submissions are named 'third'"):
            submissions.named(db, "third")
        assert "second" not in RoutingTable.load(db, {}), "the gateway takes no name"


def test_a_user_stays_with_a_canary_as_its_share_grows(yard, three):
    move_alias(yard, "promote", "first")
    on_canary = []
    for share in (0.1, 0.1, 0.5):
        move_alias(yard, "promote", "second", share=share)
        with yard.platform.db.read() as db:
            table = RoutingTable.load(db, {})
        on_canary.append({user for user in range(5000) if table.choices("production", str(user))[0].side == "canary"})
    assert on_canary[0] == on_canary[1] < on_canary[2]
    assert [len(users) for users in on_canary[1:]] == [pytest.approx(500, abs=80), pytest.approx(2500, abs=130)]


def test_a_failing_canary_costs_no_chat_and_is_rolled_back_with_a_notice(yard, server, gateway, models):
    move_alias(yard, "promote", "a")
    move_alias(yard, "promote", "b", share=0.5)
    gateway.catch_up()
    server.lasting_faults["b"] = 500
    assert {gateway.answerer("production", user=str(user)) for user in range(60)} == {models[0]}
    until(lambda: production(yard).canary is None)
    assert (production(yard).history[-1].actor, production(yard).submission_id) == ("system", models[0])
    with yard.platform.db.write() as db:
        assert f"{models[1]} was rolled back as the canary of production: it failed" in outbox.take_notice(db).text
        assert outbox.take_notice(db) is None


@pytest.mark.parametrize(
    ("slower", "errors", "least", "most"), [(1, 0.03, 0, 0), (1.3, 0.03, 0, 0.02), (2.5, 0.03, 1, 1), (1, 0.25, 1, 1)]
)
def test_only_a_canary_that_is_clearly_worse_is_rolled_back_however_often_it_is_checked(slower, errors, least, most):
    def is_rolled_back(rng):
        def requests(times, share):
            return [None if rng.random() < share else times * rng.lognormvariate(0, 0.5) for _ in range(500)]

        new, old, faults = requests(slower, errors), requests(1, 0.03), (canary.more_errors, canary.slower)
        return any(fault(new[:count], old[:count]) for count in range(5, 500, 5) for fault in faults)

    assert least <= sum(is_rolled_back(random.Random(seed)) for seed in range(100)) / 100 <= most
