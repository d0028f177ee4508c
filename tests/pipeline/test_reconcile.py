import pytest

from tests.support.scores import mark_profiled
from tiltyard.errors import TransientError
from tiltyard.pipeline.deployments.revive import stop_all
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.pipeline.rights import Forbidden
from tiltyard.pipeline.scores import profiling
from tiltyard.pipeline.waiting import advance, give_up
from tiltyard.records.claims import Kind
from tiltyard.submission.status import ScoreStatus

ORPHAN = f"models/{'a' * 20}-{'b' * 8}/weights"


def reconciler(yard, *unfinished):
    return Reconciler(yard.platform, lambda run: run.key in {job.run.key for job in unfinished})


def test_a_pending_record_fails_only_once_its_run_is_gone(yard):
    job = yard.admitted()
    yard.place(job)
    yard.quantize(job)
    yard.deploy(job)
    reconciler(yard, job).repair()
    assert (job.record().status, yard.holdings()) == ("pending", (1, 2, 3))
    reconciler(yard).repair()
    assert (job.record().status, yard.holdings()) == ("failed", (0, 0, 0))
    assert "the run was stopped: it could not reach the database, or was deleted" in job.record().failure_reason


def test_unclaimed_things_go_but_not_new_or_foreign_ones(yard):
    yard.live()
    store = yard.platform.store
    yard.platform.servers.start("orphan", None, None)
    store.write(ORPHAN, b"x")
    store.write("models/someone-elses/weights", b"x")
    yard.configure(reconcile_grace_seconds=3600)
    reconciler(yard).repair()
    assert yard.holdings() == (2, 4, 3)
    yard.configure(reconcile_grace_seconds=0)
    reconciler(yard).repair()
    assert yard.holdings() == (1, 3, 3)
    assert store.read(ORPHAN) is None


def test_nothing_is_deleted_after_a_failed_read(yard):
    yard.platform.store.write(ORPHAN, b"x")
    with yard.platform.db.write() as db:
        db.exec_driver_sql("ALTER TABLE claims RENAME TO unreadable")
    with pytest.raises(TransientError):
        reconciler(yard).repair()
    assert yard.platform.store.read(ORPHAN) == b"x"


def test_the_profiler_of_a_lost_run_is_removed(yard):
    live = yard.live()
    run = yard.run("profiling", {"submission_id": live.submission_id})
    assert profiling.begin(yard.platform, run)
    assert advance(Job.of(yard.platform, run), "profiler")
    assert yard.holdings()[2] == 5
    reconciler(yard).repair()
    assert yard.holdings() == (1, 2, 3)


def test_a_server_is_restarted_until_it_has_died_too_often(yard):
    job = yard.live()
    server, servers = job.record().deployment_id, yard.platform.servers
    for _ in range(3):
        servers.kill(server)
        reconciler(yard).repair()
        assert servers.state(server).failure is None
    servers.kill(server)
    reconciler(yard).repair()
    assert (job.record().status, yard.holdings()) == ("inactive", (0, 1, 1))
    assert "out of memory" in job.record().failure_reason


def test_stopping_the_platform_is_not_dying(yard):
    job = yard.live()
    for _ in range(5):
        stop_all(yard.platform)
        reconciler(yard).repair()
    assert (job.record().status, yard.holdings()) == ("deployed", (1, 2, 3))
    assert job.record().endpoint


def test_a_missing_score_is_started_again_three_times(yard):
    job = yard.live()
    mark_profiled(job)
    started = [
        [run["trigger_run_id"].rpartition("_")[0] for run in reconciler(yard).restart_scores()] for _ in range(5)
    ]
    assert started == [[f"{job.submission_id}__retry{n}"] for n in (1, 2, 3)] + [[], []]
    record = job.record()
    assert (record.family_friendly_status, record.family_friendly_score) == ("failed", None)


def test_a_failed_score_is_started_again_though_its_stopped_task_still_saves_progress(yard):
    mark_profiled(live := yard.live())
    job = Job(yard.platform, yard.run("family_friendly", {}), live.submission_id)
    job.update(lambda record: record.with_score("family_friendly", status=ScoreStatus.FAILED))

    def is_unfinished(run):
        job.update(lambda record: record.with_score("family_friendly", progress={"sent": 12}))
        return False

    assert len(Reconciler(yard.platform, is_unfinished).restart_scores()) == 1


def test_a_member_that_dies_deactivates_its_blend(yard):
    members = [yard.live(), yard.live(dedicated=True)]
    blend = yard.live(submission_type="blend", submissions=[job.submission_id for job in members])
    for _ in range(4):
        yard.platform.servers.kill(members[0].record().deployment_id)
        reconciler(yard).repair()
    assert [job.record().status for job in (*members, blend)] == ["inactive", "deployed", "inactive"]
    assert members[0].submission_id in blend.record().failure_reason


def test_a_profile_whose_turn_lapsed_can_take_it_again(yard):
    yard.configure(memory_gb=1.9)
    conf = {"submission_id": yard.live().submission_id}
    first, second = (Job.of(yard.platform, yard.run("profiling", conf)) for _ in range(2))
    assert advance(first, "profiler")
    give_up(first, Kind.MACHINE)
    assert [advance(second, "profiler"), advance(first, "profiler")] == [False, True]


def test_only_an_operator_may_ask_for_a_very_long_measurement(yard):
    conf = {"submission_id": yard.live().submission_id, "samples": 10_000}
    with pytest.raises(Forbidden, match="more than 40 samples"):
        profiling.begin(yard.platform, yard.run("profiling", conf))
    assert profiling.begin(yard.platform, yard.run("profiling", conf, "admin"))
