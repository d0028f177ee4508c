"""What can happen between the tasks `wait_for_room` and `place`."""

import shutil
import sqlite3
from contextlib import closing

from tests.compatibility.test_releases import RELEASES
from tests.pipeline.test_races import assert_consistent
from tests.support.pools import A100, L4, on_pools
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.rollout.placing import place
from tiltyard.pipeline.waiting import advance
from tiltyard.records import claims, deployments, history
from tiltyard.records.database import Database


def test_the_wait_changes_only_claims_and_placing_twice_changes_nothing(yard):
    job = yard.admitted()
    admitted = job.record()
    assert advance(job, "server") and job.record() == admitted
    assert place(job)
    placed = job.record()
    assert place(job) and advance(job, "server") and job.record() == placed
    with yard.platform.db.read() as db:
        assert [each.deployment_id for each in deployments.find(db)] == [placed.deployment_id]


def test_a_variant_takes_no_room_while_another_that_has_some_is_not_placed_yet(yard):
    first, second, other = yard.admitted(), yard.admitted(), yard.admitted(dedicated=True)
    assert [advance(job, "server") for job in (first, second, other)] == [True, False, True]
    assert (second.record().internal.wait.kind, place(second)) == ("sharing", False)
    for job in (first, other):
        going_live.settle(job)
    assert yard.place(second)


def test_a_variant_whose_server_has_gone_waits_again(yard):
    yard.configure(memory_gb=1)
    first, ahead, variant = yard.live(), yard.admitted(dedicated=True), yard.admitted()
    assert not advance(ahead, "server") and advance(variant, "server")
    yard.act(first, "deactivate")
    assert not place(variant) and not advance(variant, "server")
    assert variant.record().internal.wait.place == 2
    for job in (ahead, variant):
        going_live.settle(job)
    assert_consistent(yard)


def test_room_in_a_pool_that_has_gone_is_given_back(yard, monkeypatch):
    on_pools(yard, monkeypatch).configure(gpu_pools={"l4": L4})
    assert advance(job := yard.admitted(), "server")
    yard.configure(gpu_pools={"a100": A100})
    assert place(job) and job.record().resolved_gpu_pool == "a100"
    with yard.platform.db.read() as db:
        assert [(claim.pool, claim.state) for claim in claims.find(db, kind="server")] == [("a100", "held")]


def test_the_waits_in_an_old_log_say_what_was_awaited(tmp_path):
    shutil.copyfile(RELEASES / "0.2.0" / "backup" / "records.db", path := tmp_path / "records.db")
    entries = ["Waiting for room in pool l4: number 2 in line", "Joining the deployment d, beside 1 more"]
    with closing(sqlite3.connect(path)) as old, old:
        old.executemany(
            "UPDATE log_items SET stage = 'wait', entry = ? WHERE id = ?", zip(entries, (1, 2), strict=True)
        )
    (database := Database(f"sqlite:///{path}")).migrate()
    with database.read() as db:
        log = history.log_of(db, "tiny-llama_v1", stage="wait")
    database.engine.dispose()
    assert [(item.entry, item.awaited) for item in log] == [(entries[0], "room in pool l4"), (entries[1], None)]
