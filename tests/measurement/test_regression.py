import pytest

from tests.measurement.simulation import VirtualServer, profile
from tiltyard.measurement.throughput import regression

SEARCH = {"mean_at": lambda size: 1.4 + 0.7 * size}
LAPTOP = {"mean_at": lambda size: 0.5 * size, "batches": [1, 2, 3], "samples": 4}


def levels(seed, mean_at, slowdown=1, spread=0.09, **options):
    return profile(VirtualServer(lambda size: slowdown * mean_at(size), seed, spread), **options).levels


def flagged(pairs, slowdown, **setup):
    return sum(
        regression(levels(2 * pair, **setup), levels(2 * pair + 1, slowdown=slowdown, **setup), 0.1) is not None
        for pair in range(pairs)
    )


def test_a_search_flags_a_real_slowdown_and_nothing_else():
    assert [flagged(15, slowdown, **SEARCH) for slowdown in (0.8, 1, 1.02, 1.15)] == [0, 0, 0, 15]


@pytest.mark.parametrize("spread", [0.09, 0.25])
def test_few_noisy_samples_seldom_raise_a_false_alarm(spread):
    assert flagged(300, 1, spread=spread, **LAPTOP) <= 6


def test_few_samples_show_a_large_slowdown():
    assert flagged(300, 1.3, **LAPTOP) >= 285


def test_the_sentence_has_both_figures():
    assert regression(levels(0, spread=0, **LAPTOP), levels(0, slowdown=1.5, spread=0, **LAPTOP), 0.1) == (
        "Mean latency at batch sizes 1, 2, 3 rose by 50% since the last profile, from 1.00 s to 1.50 s."
    )
    assert regression(levels(0, spread=0, **SEARCH), levels(0, slowdown=1.2, spread=0, **SEARCH), 0.1) == (
        "Throughput at 3.7 s fell by 27% since the last profile, from 0.89 to 0.65 requests a second."
    )


def test_a_model_that_no_longer_meets_the_target_is_flagged():
    assert "at batch size 1 rose" in regression(levels(0, **SEARCH), levels(1, slowdown=3, **SEARCH), 0.1)


def test_a_profile_stored_without_errors_can_be_compared():
    before = [level.model_copy(update={"latency_standard_error": None}) for level in levels(0, **LAPTOP)]
    assert regression(before, levels(1, slowdown=2, **LAPTOP), 0.1)


@pytest.mark.parametrize("change", [{"batches": [4]}, {"samples": 1}], ids=["no shared size", "unknown noise"])
def test_nothing_is_flagged_without_a_basis(change):
    assert regression(levels(0, **LAPTOP), levels(1, slowdown=1.5, **LAPTOP | change), 0.1) is None
