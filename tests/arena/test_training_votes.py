"""A learned judge's training votes count as people's, and never vouch for it. The votes are simulated."""

import numpy as np
import pytest
from scipy.special import expit

from tiltyard.arena.ratings import POINTS, fit, fit_combined
from tiltyard.arena.tally import Tally
from tiltyard.arena.voters import capped_tally, weighted_as

NAMES = [f"m{number:02}" for number in range(12)]


def votes(rng, points, count):
    left = rng.integers(len(points), size=count)
    right = (left + rng.integers(1, len(points), size=count)) % len(points)
    won = rng.random(count) < expit((points[left] - points[right]) / POINTS)
    return [(NAMES[one], NAMES[other], int(x), int(not x), 0) for one, other, x in zip(left, right, won, strict=True)]


def judge_that_believes(points, names=NAMES):
    wins = (200 * expit((points[:, None] - points) / POINTS)).round().astype(int)
    pairs = ((one, other) for one in range(len(names)) for other in range(one))
    return Tally.from_counts((names[one], names[other], wins[one, other], wins[other, one], 0) for one, other in pairs)


def points_and_margins(ratings):
    points, high = np.array([(ratings.by_name[name].rating, ratings.by_name[name].high) for name in NAMES]).T
    return points - points.mean(), high - points


def arena(seed, taught, later):
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, 80, len(NAMES))
    training, fresh = votes(rng, truth, taught), votes(rng, truth, later)
    echo = judge_that_believes(points_and_margins(fit(Tally.from_counts(training)))[0])
    return truth - truth.mean(), Tally.from_counts(training + fresh), Tally.from_counts(fresh), echo


@pytest.mark.parametrize("later", [0, 100, 600])
def test_a_judge_that_echoes_its_training_votes_narrows_nothing(later):
    for seed in range(5):
        _, people, fresh, echo = arena(seed, 600, later)
        alone, alone_margins = points_and_margins(fit(people))
        points, margins = points_and_margins(fit_combined(people, echo, untaught=fresh))
        assert points == pytest.approx(alone, abs=1) and margins == pytest.approx(alone_margins, rel=0.05)
        _, if_they_vouched = points_and_margins(fit_combined(people, echo))
        assert if_they_vouched.mean() < 0.85 * margins.mean()


def test_a_judge_that_knows_more_earns_its_weight_from_the_later_votes():
    errors = []
    for seed in range(5):
        truth, people, fresh, _ = arena(seed, 200, 1500)
        alone, alone_margins = points_and_margins(fit(people))
        points, margins = points_and_margins(fit_combined(people, judge_that_believes(truth), untaught=fresh))
        assert margins.mean() < 0.85 * alone_margins.mean()
        errors.append((abs(points - truth).mean(), abs(alone - truth).mean()))
    with_judge, without = np.mean(errors, axis=0)
    assert with_judge < 0.7 * without


def test_it_still_places_models_that_have_no_training_votes_with_wide_intervals():
    truth, people, fresh, _ = arena(0, 600, 0)
    judged = judge_that_believes(np.array([*truth, 200, -200]), [*NAMES, "good", "bad"])
    found = fit_combined(people, judged, untaught=fresh).by_name
    assert found["good"].rating > found["bad"].rating + 100 and found["good"].low < found["bad"].high


def test_a_voters_later_votes_get_only_their_share_of_the_cap():
    later = [("fan", "b", "a", 0, 20, 0), (None, "a", "b", 3, 0, 0)]
    whole = capped_tally([("fan", "a", "b", 80, 0, 0), *later])
    assert weighted_as(capped_tally([("set aside", "a", "b", 5, 0, 0), *later]), whole).battles == pytest.approx(
        [2 + 3]
    )
