import pytest

from tests.measurement.simulation import WORKLOAD, VirtualServer, profile
from tests.pipeline.test_reconcile import reconciler
from tiltyard.errors import TiltyardError
from tiltyard.measurement.throughput import throughput_at
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.rights import Forbidden
from tiltyard.pipeline.scores import profiling, scoring
from tiltyard.pipeline.waiting import advance
from tiltyard.submission.names import profiler_name
from tiltyard.submission.runs import Run
from tiltyard.submission.scores.measurements import Hardware

HARDWARE = Hardware(engine="e", processor="p", cores=2, gpu_counts={})


@pytest.fixture
def job(yard):
    run = yard.run("profiling", {"submission_id": yard.live().submission_id})
    assert profiling.begin(yard.platform, run)
    return Job.of(yard.platform, run)


def store(job, seconds, seed, **changes):
    curve = profile(VirtualServer(lambda size: seconds * size, seed), batches=[1, 2, 3], samples=8)
    fields = {"workload": WORKLOAD, "hardware": HARDWARE, "curve": curve, "target_seconds": 3.7} | changes
    profiling.record_profile(job, profiling.profile_of(**fields).model_dump(mode="json"))
    return job.record().profile_regression


def test_a_profile_that_a_deactivation_cuts_short_names_that_cause(yard, job, monkeypatch):
    def deactivated_meanwhile(*_, **__):
        yard.act(job, "deactivate")
        raise TiltyardError("cannot connect to the server")

    monkeypatch.setattr(profiling, "measure_curve", deactivated_meanwhile)
    assert advance(job, "profiler")
    yard.platform.servers.start(profiler_name(job.submission_id, job.run.key), None, None)
    with pytest.raises(TiltyardError, match="is inactive: deactivate was requested"):
        profiling.measure(job)


def test_a_search_fills_the_record(yard, job, monkeypatch):
    yard.configure(profile_batches=[], profile_samples=200, profile_target_seconds=6)
    server = VirtualServer(lambda size: 1 + 0.6 * size)
    monkeypatch.setattr(profiling, "Clients", lambda request: server)
    monkeypatch.setattr(profiling.ServerClient, "hardware", lambda client: HARDWARE)
    assert advance(job, "profiler")
    yard.platform.servers.start(profiler_name(job.submission_id, job.run.key), None, None)
    profiling.record_profile(job, profiling.measure(job))
    record = job.record()
    assert record.throughput_3p7s == throughput_at(record.latencies).value == pytest.approx(4.5 / 3.7, rel=0.04)
    assert record.throughput_3p7s_low < record.throughput_3p7s < record.throughput_3p7s_high
    assert record.throughput_at_target == pytest.approx(5 / 0.6 / 6, rel=0.04)
    assert record.throughput_at_target_low < record.throughput_at_target < record.throughput_at_target_high
    assert (record.throughput_target_seconds, record.profile_requests) == (6, server.requests)


def test_a_regression_is_logged_survives_a_retry_and_clears(job, caplog):
    assert store(job, 0.3, seed=0) is None
    sentence = store(job, 0.6, seed=1)
    assert "Mean latency at batch sizes 1, 2, 3 rose" in sentence
    assert ("WARNING", sentence) in [(entry.levelname, entry.message) for entry in caplog.records]
    assert store(job, 0.6, seed=1) == sentence
    assert store(job, 0.3, seed=2) is None


@pytest.mark.parametrize(
    "change",
    [{"hardware": HARDWARE.model_copy(update={"cores": 1})}, {"workload": WORKLOAD.model_copy(update={"best_of": 9})}],
    ids=["hardware", "workload"],
)
def test_only_like_profiles_are_compared(job, change):
    store(job, 0.3, seed=0)
    assert store(job, 0.6, seed=1, **change) is None


def test_only_an_operator_may_ask_for_very_large_batches(yard):
    conf = {"submission_id": yard.live().submission_id, "batches": [30, 31]}
    with pytest.raises(Forbidden, match="more than 60 in the sum of batches"):
        profiling.begin(yard.platform, yard.run("profiling", conf))


@pytest.fixture
def first_profile(yard, monkeypatch):
    """Begins the run that going live starts. Says whether that has to measure."""
    yard.configure(profile_input_tokens=WORKLOAD.input_tokens, profile_output_tokens=WORKLOAD.output_tokens)
    monkeypatch.setattr(profiling.ServerClient, "hardware", lambda client: HARDWARE)

    def begin(**conf):
        record = yard.live("admin", **{"best_of": WORKLOAD.best_of} | conf).record()
        run = Run(**dict(record.scores["profiling"].run), conf={"submission_id": record.submission_id})
        job = Job.of(yard.platform, run)
        if not (measures := profiling.begin(yard.platform, run)):
            scoring.settle(job, "profiling")
        return job, measures

    return begin


def test_one_profile_serves_those_that_wait_for_it_and_those_that_come_later(yard, first_profile, tiny_adapter):
    (first, measures), (waiting, waits) = first_profile(), first_profile(temperature=0.5)
    assert (measures, waits, waiting.record().profiling_status) == (True, False, "pending")
    started = reconciler(yard, first).restart_scores()
    assert "tiltyard_profiling" not in [run["trigger_dag_id"] for run in started]
    store(first, 0.3, seed=0)
    later, measures = first_profile(dedicated=True)
    for record in (waiting.record(), later.record()):
        assert (record.profiling_status, record.profile_reused_from) == ("success", first.submission_id)
        assert (record.latencies, record.profile_neighbours) == (first.record().latencies, [])
    others = [{"best_of": 3}, {"quantization": "none"}, {"model_repo": str(tiny_adapter)}]
    assert [measures, *(first_profile(**conf)[1] for conf in others)] == [False, True, True, True]
    assert profiling.begin(yard.platform, yard.run("profiling", {"submission_id": waiting.submission_id}, "admin"))


def test_a_profile_from_other_hardware_is_not_reused(first_profile):
    store(first_profile()[0], 0.3, seed=0, hardware=HARDWARE.model_copy(update={"cores": 1}))
    assert first_profile()[1]


def test_reconcile_starts_the_profile_of_one_that_waited_for_a_run_that_failed(yard, first_profile):
    (first, _), (waiting, _) = first_profile(), first_profile()
    yard.act(first, "deactivate", "admin")
    started = [(run["trigger_dag_id"], run["conf"]["submission_id"]) for run in reconciler(yard).restart_scores()]
    assert ("tiltyard_profiling", waiting.submission_id) in started
