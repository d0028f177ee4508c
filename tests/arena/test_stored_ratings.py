"""Stored ratings give the errors that the fit itself gives."""

import numpy as np
import pytest

from tiltyard.arena.ratings import Ratings, fit, fit_combined
from tiltyard.arena.tally import Tally
from tiltyard.arena.voters import capped_tally


def rows(models, voters, prefix="m", seed=0):
    """Each model meets its next few, which makes the long chain that is hardest to solve."""
    rng = np.random.default_rng(seed)
    return [
        (
            f"voter {rng.integers(voters)}" if voters and step > 1 else None,
            *(f"{prefix}{left}", f"{prefix}{left + step}"),
            *rng.integers(1, 40, 3).tolist(),
        )
        for step in (1, 2, 3)
        for left in range(models - step)
    ]


FITS = {
    "few": lambda: fit(capped_tally(rows(12, 0))),
    "many": lambda: fit(capped_tally(rows(400, 0))),
    "voters": lambda: fit(capped_tally(rows(120, 5))),
    "groups": lambda: fit(capped_tally(rows(90, 0, "n") + rows(12, 3) + rows(2, 0, "o"))).led_by(["m0"]),
    "combined": lambda: fit_combined(capped_tally(rows(12, 4)), capped_tally(rows(60, 9, seed=1))),
    "none": lambda: fit(Tally.from_counts([])),
}


@pytest.mark.parametrize("ready", [[], ["m9", "m1", "n4", "unknown"], ["m11", "m9", "m1", "m0"]])
@pytest.mark.parametrize("kind", FITS)
def test_any_gaps_error_survives_storing(kind, ready):
    fitted = FITS[kind]()
    stored = Ratings.from_bytes(fitted.to_bytes(ready))
    assert list(stored.by_name.items()) == list(fitted.by_name.items())
    for names in (["m1", "m9"], ["m11", "m0", "n4", "unknown", "n80", "m9", "o0", "o1", "m119", "m399"]):
        assert stored.difference_errors(names) == pytest.approx(fitted.difference_errors(names), rel=1e-7, abs=1e-4)


def test_their_size_grows_with_the_pairs_and_not_with_the_square_of_the_models():
    assert len(fit(capped_tally(rows(1000, 5))).to_bytes(["m0", "m1"])) < 300_000
