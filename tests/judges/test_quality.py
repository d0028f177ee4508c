import pytest

from tiltyard.judges.quality import quality


def test_a_worked_example():
    # Of the six pairs of a friendly and an offending text, four are in order and one is tied.
    found = quality([0.9, 0.8, 0.3, 0.6, 0.3], [True, True, True, False, False], threshold=0.5)
    assert (found.auc, found.accuracy) == (4.5 / 6, 0.6)
    assert found.balanced_accuracy == pytest.approx((2 / 3 + 1 / 2) / 2)
    assert found.suggested_threshold == pytest.approx(0.7)
    assert found.balanced_accuracy_at_suggested == pytest.approx((2 / 3 + 1) / 2)


def test_one_kind_of_label_has_no_auc():
    found = quality([0.9, 0.1], [True, True], threshold=0.5)
    assert (found.accuracy, found.auc, found.suggested_threshold) == (0.5, None, None)
