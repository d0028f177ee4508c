import pytest

from benchmarks.profile_search import published_curves, trial
from tests.measurement.simulation import VirtualServer, profile
from tiltyard.measurement.curve import MAX_CLIENTS


def test_the_published_curves_are_found_with_under_half_the_requests(published):
    trials = [trial(curve, range(20)) for curve in published_curves(published)]
    assert sum(result.within_3_percent for result in trials) / 3 >= 0.95
    assert sum(result.covered for result in trials) / 3 >= 0.88
    assert all(max(result.requests) <= result.published_requests / 2 for result in trials)


@pytest.mark.parametrize(
    ("mean_at", "crossing"),
    [(lambda size: 1 + size / 40, 108), (lambda size: max(1, size / 10), 37), (lambda size: 1 + size**2 / 270, 27)],
    ids=["straight", "flat, then rising", "bent"],
)
def test_a_fast_server_is_bracketed(mean_at, crossing):
    curve = profile(VirtualServer(mean_at))
    assert curve.throughput().value == pytest.approx(crossing / 3.7, rel=0.04)
    assert len(curve.levels) <= 10


def test_both_targets_are_found_and_far_levels_stop_sooner():
    curve = profile(VirtualServer(lambda size: 1 + 0.6 * size), target_seconds=10.3)
    for seconds, crossing in [(3.7, 4.5), (10.3, 15.5)]:
        found = curve.throughput(seconds)
        assert found.low <= found.value <= found.high
        assert found.value == pytest.approx(crossing / seconds, rel=0.04)
    levels = {level.batch_size: level for level in curve.levels}
    assert levels[1].samples < 10
    assert all(levels[size].latency_standard_error <= 0.01 * levels[size].latency_mean for size in (4, 5))


def test_a_server_too_slow_for_one_client_costs_few_requests():
    curve = profile(VirtualServer(lambda size: 6 * size))
    assert curve.throughput().value is None
    assert "already over 3.7 s" in curve.throughput().reason
    assert curve.requests < 10


def test_the_climb_has_a_top():
    server = VirtualServer(lambda size: 0.1)
    assert "(256), still under 3.7 s" in profile(server).throughput().reason
    assert server.most_at_once == MAX_CLIENTS


def test_a_refusal_counts_as_past_the_target():
    def mean_at(size):
        return max(1, size / 10)

    assert profile(VirtualServer(mean_at, room=45)).throughput().value == pytest.approx(10, rel=0.04)
    found = profile(VirtualServer(mean_at, room=20)).throughput()
    assert found.value is None
    assert found.reason.endswith("(20), still under 3.7 s; the server refuses requests at batch size 21")
    assert "refuses requests at batch size 1" in profile(VirtualServer(mean_at, room=0)).throughput().reason


@pytest.mark.parametrize("samples", [1, 2, 30])
def test_a_curve_flat_along_the_target_ends_within_the_cap(samples):
    for seed in range(10):
        curve = profile(VirtualServer(lambda size: 3.7, seed), samples=samples)
        assert all(level.samples <= samples for level in curve.levels)
