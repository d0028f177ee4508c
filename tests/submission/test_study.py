import pytest

from tiltyard.submission.votes.study import signed


@pytest.mark.parametrize(("points", "shown"), [(0.47, "+0.5"), (-0.2, "-0.2"), (-1e-9, "+0"), (321.4, "+321")])
def test_a_bound_just_off_zero_keeps_its_side(points, shown):
    assert signed(points) == shown
