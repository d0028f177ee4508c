import csv
import math

import numpy as np
import pytest

from benchmarks.coverage import coverage, planted_tally
from tiltyard.arena.ratings import CENTRE, POINTS, fit
from tiltyard.arena.tally import Tally
from tiltyard.errors import InputError

FIELD = [("a", "b", 600, 400, 0), ("b", "c", 550, 450, 0), ("a", "c", 650, 350, 0)]


def rate(rows, **options):
    return fit(Tally.from_counts(rows), **options).by_name


def points(by_name):
    return {name: rating.rating for name, rating in by_name.items()}


def width(rating):
    return rating.high - rating.low


@pytest.fixture(scope="module")
def crowd_votes(shared_file):
    with shared_file("llmfao-crowd-comparisons.csv").open(encoding="utf-8") as file:
        return [(row["left"], row["right"], row["winner"]) for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def evalica(shared_file):
    with shared_file("evalica-llmfao-golden.csv").open(encoding="utf-8") as file:
        return {row["item"]: float(row["score"]) for row in csv.DictReader(file) if row["algorithm"] == "bradley_terry"}


def test_without_the_prior_the_fit_matches_evalica(crowd_votes, evalica):
    ratings = points(fit(Tally.from_votes(crowd_votes), prior_sd=None).by_name)
    odds = {name: 10 ** (rating / 400) for name, rating in ratings.items()}
    assert {name: value / sum(odds.values()) for name, value in odds.items()} == pytest.approx(evalica, abs=1e-6)


def test_the_default_fit_is_within_three_points_of_evalica(crowd_votes, evalica):
    ratings = points(fit(Tally.from_votes(crowd_votes)).by_name)
    gaps = np.array([ratings[name] - 400 * math.log10(score) for name, score in evalica.items()])
    assert np.abs(gaps - gaps.mean()).max() < 3


def test_two_models_match_the_closed_form():
    ratings = fit(Tally.from_counts([("a", "b", 750, 250, 0)]), prior_sd=None)
    a, b = ratings.by_name.values()
    assert (a.rating - b.rating, (a.rating + b.rating) / 2) == pytest.approx((400 * math.log10(3), CENTRE))
    error = POINTS / math.sqrt(1000 * 0.75 * 0.25)
    assert ratings.difference_errors(["a", "b"])[0, 1] == pytest.approx(error)
    assert width(a) == pytest.approx(1.96 * error, rel=1e-4)


def test_a_tie_is_half_a_win_in_the_rating_and_no_win_in_the_count():
    tied, decided = rate([("a", "b", 50, 10, 40)]), rate([("a", "b", 70, 30, 0)])
    assert points(tied) == pytest.approx(points(decided))
    assert (tied["a"].num_battles, tied["a"].num_wins, tied["b"].num_wins) == (100, 50, 10)


@pytest.mark.parametrize("tie_share", [0, 0.4])
def test_intervals_cover_planted_ratings(tie_share):
    assert 0.93 <= coverage(tie_share, battles_a_model=200, seeds=200) <= 0.97


def test_twins_that_always_tie_are_no_surer_of_their_place_among_the_rest():
    alone = fit(Tally.from_counts([("a", "b", 50, 50, 0)]))
    with_twin = fit(Tally.from_counts([("a", "b", 50, 50, 0), ("a", "twin", 0, 0, 5000)]))
    assert with_twin.difference_errors(["a", "b"]) == pytest.approx(alone.difference_errors(["a", "b"]), rel=0.01)


@pytest.mark.parametrize("results", [(0, 3, 0), (3, 0, 0), (2, 1, 0), (0, 0, 3), (0, 500, 0)])
def test_a_barely_measured_model_is_finite_and_wide_and_disturbs_nobody(results):
    before, after = rate(FIELD), rate([*FIELD, ("new", "b", *results)])
    assert 300 < width(after["new"]) < 1500
    for name in before:
        assert after[name].rating == pytest.approx(before[name].rating, abs=2.5)
        assert width(after[name]) == pytest.approx(width(before[name]), rel=0.02)


def test_one_sided_votes_by_the_million_converge():
    ratings = rate([(f"m{number}", f"m{number + 1}", 1_000_000, 0, 0) for number in range(9)])
    assert list(ratings) == [f"m{number}" for number in range(10)]
    assert all(math.isfinite(width(rating)) for rating in ratings.values())


def test_without_the_prior_a_model_that_never_wins_is_refused():
    with pytest.raises(InputError, match="from 'loser' to 'a'"):
        rate([*FIELD, ("a", "loser", 9, 0, 0)], prior_sd=None)


def test_a_prior_needs_a_spread():
    with pytest.raises(InputError, match="above 0"):
        rate(FIELD, prior_sd=0)


def test_the_order_of_votes_changes_nothing():
    rng = np.random.default_rng(0)
    names = list("abcdef")
    votes = [(*rng.choice(names, 2, replace=False), rng.choice(["left", "right", "tie"])) for _ in range(500)]
    assert fit(Tally.from_votes(votes)).by_name == fit(Tally.from_votes(reversed(votes))).by_name


def test_unconnected_groups_are_numbered_centred_and_not_comparable():
    ratings = fit(Tally.from_counts([("A", "B", 300, 100, 0), *FIELD]))
    groups = {name: rating.group for name, rating in ratings.by_name.items()}
    assert groups == {"a": 0, "b": 0, "c": 0, "A": 1, "B": 1}
    for group in ("abc", "AB"):
        assert np.mean([ratings.by_name[name].rating for name in group]) == pytest.approx(CENTRE)
    errors = ratings.difference_errors(["a", "b", "A", "unknown"])
    assert np.isfinite(errors[0]).tolist() == [True, True, False, False]


def test_strong_arrivals_do_not_push_the_old_models_down():
    before = points(rate(FIELD))
    rows = FIELD + [(f"new{number}", "a", 800, 200, 0) for number in range(5)]
    assert rate(rows)["b"].rating < before["b"] - 100
    after = points(rate(rows, previous=before))
    assert {name: after[name] for name in before} == pytest.approx(before, abs=1)


def test_a_newcomers_early_guess_does_not_drag_the_scale():
    before = points(rate([*FIELD, ("new", "a", 0, 3, 0)]))
    after = points(rate([*FIELD, ("new", "a", 1500, 1500, 0)], previous=before))
    assert after["new"] > before["new"] + 300
    assert [after[name] for name in "abc"] == pytest.approx([before[name] for name in "abc"], abs=1)


def test_two_models_moving_apart_keep_their_middle():
    after = points(rate([("a", "b", 700, 300, 0)], previous={"a": 1200, "b": 1200, "gone": 900}))
    assert (after["a"] + after["b"]) / 2 == pytest.approx(1200)


def test_refitting_the_same_votes_leaves_the_scale_alone():
    rng = np.random.default_rng(0)
    tally = planted_tally(rng.normal(0, 50, 100), 20_000, 0.2, rng)
    before = {name: rating + 37 for name, rating in points(fit(tally).by_name).items()}
    assert points(fit(tally, previous=before).by_name) == pytest.approx(before)


def test_no_votes_give_no_ratings():
    assert rate([], previous={"a": 1000}) == {}
