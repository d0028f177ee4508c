from datetime import timedelta

import pytest

from tiltyard.records import claims, ledger
from tiltyard.records.claims import Kind, State
from tiltyard.records.ledger import Ticket
from tiltyard.submission.runs import RunRef, now


def run(name):
    return RunRef(dag_id="dag", run_id=name)


@pytest.fixture
def take(database, register):
    def take(name, kind=Kind.SERVER, **ticket):
        submission_id = register(name).submission_id
        with database.write() as db:
            return ledger.take(db, submission_id, run(name), Ticket(kind, name, "pool", **ticket))

    return take


def release(database, name, *, removed=True):
    with database.write() as db:
        claims.release(db, claims.of_run(db, run(name)))
        for claim in claims.of_run(db, run(name)) if removed else []:
            claims.forget(db, claim)


def test_servers_are_served_in_order_and_leave_room_for_a_profiler(database, take):
    assert [take(name, capacity=3) for name in "abcd"] == [0, 0, 1, 2]
    assert take("profiler", Kind.PROFILER, capacity=3) == 0
    assert take("second profiler", Kind.PROFILER, capacity=3) == 1
    release(database, "a")
    assert [take(name, capacity=3) for name in "dcd"] == [2, 0, 1]


def test_a_small_model_does_not_overtake_a_large_one(take):
    assert [take(name, amount=amount, capacity=6) for name, amount in [("a", 2), ("b", 3), ("c", 1)]] == [0, 1, 2]


def test_a_model_too_large_to_profile_still_gets_the_pool(take):
    assert take("a", amount=2, capacity=2) == 0


def test_room_is_free_only_once_the_server_is_really_gone(database, take):
    assert [take("a"), take("b")] == [0, 1]
    release(database, "a", removed=False)
    assert take("b") == 1
    release(database, "a")
    assert take("b") == 0


def test_urgent_turns_go_first(database, take):
    turns = [("holder", 2), ("score", 2), ("stress", 0), ("score", 2)]
    assert [take(name, Kind.MACHINE, priority=priority) for name, priority in turns] == [0, 1, 1, 2]
    release(database, "holder")
    assert [take("score", Kind.MACHINE), take("stress", Kind.MACHINE)] == [2, 0]


def test_a_turn_lapses_unless_it_is_renewed(database, take, monkeypatch):
    def wait(share_of_lease):
        monkeypatch.setattr(ledger, "now", lambda: now() + timedelta(seconds=share_of_lease * ledger.LEASE.seconds))

    assert take("a", Kind.MACHINE, expires=True) == 0
    wait(0.9)
    with database.write() as db:
        ledger.renew(db, run("a"))
    wait(1.5)
    assert take("b", Kind.MACHINE, expires=True) == 1
    wait(2)
    assert take("b", Kind.MACHINE, expires=True) == 0


def test_an_artifact_is_doomed_with_its_last_claim_and_never_reused(database, register):
    def claim(name):
        submission_id = register(name).submission_id
        with database.write() as db:
            return claims.claim_artifact(db, submission_id, run(name), "models/key")

    def doomed():
        with database.read() as db:
            return [claim.name for claim in claims.find(db, state=State.DOOMED)]

    shared = claim("a")
    assert claim("a") == claim("b") == shared
    release(database, "a", removed=False)
    assert doomed() == []
    release(database, "b", removed=False)
    assert doomed() == [shared]
    assert claim("c") != shared
