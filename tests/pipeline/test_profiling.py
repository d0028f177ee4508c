import pytest

from tests.measurement.simulation import WORKLOAD, VirtualServer, profile
from tiltyard.measurement.throughput import throughput_at
from tiltyard.pipeline import profiling
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.rights import Forbidden
from tiltyard.pipeline.waiting import advance
from tiltyard.submission.measurements import Hardware
from tiltyard.submission.names import profiler_name

HARDWARE = Hardware(engine="e", processor="p", cores=2, gpu_counts={})


@pytest.fixture
def job(yard):
    run = yard.run("profiling", {"submission_id": yard.live().submission_id})
    assert profiling.begin(yard.platform, run)
    return Job.of(yard.platform, run)


def store(job, seconds, seed, **changes):
    curve = profile(VirtualServer(lambda size: seconds * size, seed), batches=[1, 2, 3], samples=8)
    fields = {"workload": WORKLOAD, "hardware": HARDWARE, "curve": curve, "target_seconds": 3.7} | changes
    profiling.record_profile(job, profiling.Profile(**fields).model_dump(mode="json"))
    return job.record().profile_regression


def test_a_search_fills_the_record(yard, job, monkeypatch):
    yard.configure(profile_batches=[], profile_samples=200, profile_target_seconds=6)
    server = VirtualServer(lambda size: 1 + 0.6 * size)
    monkeypatch.setattr(profiling, "ThreadedClients", lambda request: server)
    monkeypatch.setattr(profiling.ServerClient, "hardware", lambda client: HARDWARE)
    assert advance(job, "profiler")
    yard.platform.servers.start(profiler_name(job.submission_id, job.run.key), None, None)
    profiling.record_profile(job, profiling.sweep(job))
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
