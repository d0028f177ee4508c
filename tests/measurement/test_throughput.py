import pytest

from tiltyard.measurement.throughput import Throughput, throughput_at
from tiltyard.submission.scores.measurements import LatencyLevel


def curve(means):
    return [
        LatencyLevel(batch_size=size, throughput=size / mean, latency_mean=mean, latency_p50=mean, latency_p90=mean)
        for size, mean in means.items()
    ]


def test_published_figures_come_out_as_published(published):
    records = [page["record"] for page in published if "throughput_3p7s" in page["record"]]
    assert len(records) == 3
    for record in records:
        levels = [LatencyLevel(**level) for level in record["latencies"]]
        assert throughput_at(levels) == Throughput(record["throughput_3p7s"], None)


@pytest.mark.parametrize(
    ("means", "batch_size"),
    [({1: 3.7}, 1), ({1: 2, 5: 3.7}, 5), ({5: 4.7, 1: 2.7}, 3), ({1: 2.7, 3: 4.7, 5: 3.0, 10: 6}, 2)],
    ids=["exactly the first", "exactly the last", "unsorted", "crosses twice"],
)
def test_the_first_crossing_counts(means, batch_size):
    assert throughput_at(curve(means)).value == round(batch_size / 3.7, 2)


@pytest.mark.parametrize(
    ("means", "reason"),
    [({}, "no level"), ({1: 5, 2: 9}, "5.00 s at the smallest"), ({1: 1, 2: 2}, "2.00 s at the largest")],
)
def test_a_null_says_why(means, reason):
    result = throughput_at(curve(means))
    assert result.value is None
    assert reason in result.reason
