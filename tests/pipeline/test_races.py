"""Two runs on real threads. Either may win, but the records, claims, servers and store must agree afterwards."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support.scores import mark_profiled
from tiltyard.arena.vote_files import read_votes
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.ranking.sweep import Sweep
from tiltyard.pipeline.ranking.vote_import import import_votes
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.rollout.registration import register
from tiltyard.pipeline.scores import profiling, scoring
from tiltyard.pipeline.waiting import advance
from tiltyard.records import claims, decisions, history, submissions
from tiltyard.records.claims import Kind, State
from tiltyard.submission.names import profiler_name
from tiltyard.submission.request import parse_request
from tiltyard.submission.runs import now
from tiltyard.submission.status import UNFINISHED

# How long the second thread waits, so that it meets the first at different points. Below zero, the first waits.
LAGS = [-0.02, 0, 0.003, 0.01, 0.025, 0.06]


def race(*works, lag=0):
    """Each one's result, or the error that refused it."""
    start = threading.Barrier(len(works))

    def run(number, work):
        start.wait(30)
        time.sleep(max(0, lag if number else -lag))
        try:
            return work()
        except TransientError:
            raise
        except TiltyardError as error:
            return error

    with ThreadPoolExecutor(len(works)) as pool:
        return list(pool.map(run, range(len(works)), works, timeout=120))


def assert_consistent(yard):
    platform = yard.platform
    with platform.db.read() as db:
        records, claimed = submissions.find(db), claims.find(db)
        for record in records:
            events = history.events_of(db, record.submission_id)
            assert [event.from_status for event in events] + [record.status] == [None] + [e.to_status for e in events]
    live = [record for record in records if record.is_live]
    kept = [record for record in records if record.is_live or record.status == "inactive"]
    held = {kind: {(claim.submission_id, claim.name) for claim in claimed if claim.kind is kind} for kind in Kind}
    assert all(claim.state is State.HELD and claim.kind in claims.LASTING for claim in claimed)
    assert held[Kind.ARTIFACT] == {(record.submission_id, record.artifact) for record in kept}
    assert held[Kind.SERVER] <= {(record.submission_id, record.deployment_id) for record in live}
    assert sorted(name for _, name in held[Kind.SERVER]) == sorted({record.deployment_id for record in live})
    assert all(bool(record.endpoint) == record.is_live for record in records)
    served = {(variant, name) for name in platform.servers.existing() for variant in platform.servers.variants(name)}
    assert served == {(record.submission_id, record.deployment_id) for record in live}
    assert set(platform.servers.existing()) == {record.deployment_id for record in live}
    stored = {file.key.rpartition("/")[0] for kind in ("models", "variants") for file in platform.store.files(kind)}
    assert stored == {name for _, name in held[Kind.ARTIFACT] | held[Kind.VARIANT]}


def test_protecting_a_model_while_the_sweep_deactivates_it(yard, tmp_path):
    yard.configure(keep_top=1, retire_min_battles=20, max_removals=len(LAGS))
    best = yard.live()
    for lag in LAGS:
        loser = yard.live()
        rows = [f"{best.submission_id},{loser.submission_id},{winner}" for winner in ["left"] * 90 + ["right"] * 10]
        (votes := tmp_path / "votes.csv").write_text("\n".join(["left,right,winner", *rows]))
        import_votes(yard.platform, read_votes(votes))
        sweep = Sweep.of(yard.platform, yard.run("nightly_sweep", {}, "system"))
        _, protecting = race(sweep.deactivate, partial(yard.act, loser, "protect"), lag=lag)
        with yard.platform.db.read() as db:
            made = {each.submission_id: each.action for each in decisions.find(db, run_id=sweep.run.run_id)}
        refused = isinstance(protecting, TiltyardError)
        expected = ("inactive", "deactivate") if refused else ("protected", "spare")
        assert (loser.record().status, made[loser.submission_id]) == expected
        assert not refused or "it is inactive" in str(protecting)
        assert_consistent(yard)


def test_tearing_down_a_model_while_it_is_profiled(yard):
    def profile(run):
        job = Job.of(yard.platform, run)
        try:
            assert profiling.begin(yard.platform, run) and advance(job, "profiler")
            # A deploy step takes its time, and does not look at the record meanwhile.
            time.sleep(0.01)
            yard.platform.servers.start(profiler_name(job.submission_id, run.key), None, None)
            job.require_active()
            mark_profiled(job, profiled_at=now())
        finally:
            scoring.settle(job, "profiling")

    for lag in LAGS:
        job = yard.live()
        run = yard.run("profiling", {"submission_id": job.submission_id})
        stopped, _ = race(partial(profile, run), partial(yard.act, job, "teardown"), lag=lag)
        record = job.record()
        assert record.status == "torndown" and record.profiling_status not in UNFINISHED
        assert (record.profiled_at is None) == (stopped is not None) == (record.profiling_status == "skipped")
        assert_consistent(yard)


def test_tearing_down_a_model_while_another_is_claiming_its_artifact(yard):
    first = yard.live()
    for lag in LAGS:
        second, _ = race(yard.admitted, partial(yard.act, first, "teardown"), lag=lag)
        artifact = second.record().internal.plan.artifact
        # It shares files that are still there, or builds under a name that no removal is aimed at.
        assert any(yard.platform.store.files(artifact)) == (artifact == first.record().internal.plan.artifact)
        assert yard.place(second)
        yard.quantize(second)
        yard.deploy(second)
        going_live.go_live(second)
        going_live.settle(second)
        assert (first.record().status, second.record().status) == ("torndown", "deployed")
        assert_consistent(yard)
        first = second


@pytest.mark.parametrize(("action", "status"), [("teardown", "torndown"), ("redeploy", "deployed")])
def test_tearing_down_a_model_while_another_that_shares_its_artifact_changes(yard, action, status):
    def change(job):
        run = yard.act(job, action)
        if action == "redeploy":
            assert yard.place(run)
            yard.deploy(run)
            going_live.go_live(run)
            going_live.settle(run)

    for lag in LAGS[1:4]:
        first, second = yard.live(), yard.live()
        assert first.record().artifact == second.record().artifact
        yard.act(second, "deactivate")
        race(partial(change, second), partial(yard.act, first, "teardown"), lag=lag)
        assert (first.record().status, second.record().status) == ("torndown", status)
        assert_consistent(yard)


def test_twenty_registrations_at_once_get_twenty_ids_and_the_quota_holds(yard):
    yard.configure(live_quota=30)
    request = parse_request({"model_repo": "/absent/model", "dedicated": True})

    def twenty(batch):
        return race(*(partial(register, yard.platform, f"{batch}{n}", request, "owner") for n in range(20)))

    assert {record.submission_id for record in twenty("a")} == {f"model_v{n}" for n in range(1, 21)}
    admitted = [each.submission_id for each in twenty("b") if not isinstance(each, TiltyardError)]
    assert sorted(admitted) == [f"model_v{n}" for n in range(21, 31)]
