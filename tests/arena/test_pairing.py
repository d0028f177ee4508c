from collections import Counter

import numpy as np
import pytest

from tiltyard.arena.pairing import draw_pairs
from tiltyard.arena.policy import Contender, Policy
from tiltyard.arena.ratings import fit
from tiltyard.arena.tally import Tally
from tiltyard.errors import InputError

CLOSE_FOR_SECOND = [("a", "b", 300, 100, 0), ("b", "c", 205, 195, 0), ("c", "d", 300, 100, 0)]


def draw(rows, names, count=1000, keep_top=2, seed=0, **options):
    ratings, contenders = fit(Tally.from_counts(rows)), [Contender(name) for name in names]
    return draw_pairs(ratings, contenders, Policy(keep_top=keep_top), count, np.random.default_rng(seed), **options)


def appearances(pairs):
    return Counter(name for pair in pairs for name in pair)


def test_battles_go_to_the_open_question():
    pairs = draw(CLOSE_FOR_SECOND, "abcd")
    assert sum(set(pair) == {"b", "c"} for pair in pairs) > 800
    assert all({"b", "c"} & set(pair) for pair in pairs)


def test_a_first_round_leaves_nobody_out():
    names = [f"m{number}" for number in range(20)]
    assert all(set(appearances(draw([], names, count=20, seed=seed))) == set(names) for seed in range(20))


def test_a_newcomer_is_brought_in():
    assert appearances(draw(CLOSE_FOR_SECOND, [*"abcd", "new"]))["new"] > 400


def test_unconnected_groups_are_paired_across():
    pairs = draw([("a", "b", 200, 200, 0), ("c", "d", 200, 200, 0)], "abcd")
    assert sum((left in "ab") != (right in "ab") for left, right in pairs) > 900


@pytest.mark.parametrize("keep_top", [1, 4, 10])
def test_a_settled_field_still_gives_everyone_battles(keep_top):
    rows = [("a", "b", 9000, 1000, 0), ("b", "c", 9000, 1000, 0), ("c", "d", 9000, 1000, 0)]
    pairs = draw(rows, "abcd", keep_top=keep_top)
    assert len(pairs) == 1000
    assert all(left != right for left, right in pairs)
    assert min(appearances(pairs)[name] for name in "abcd") >= 250


def test_the_focus_is_in_every_pair_on_either_side():
    pairs = draw(CLOSE_FOR_SECOND, "abcd", focus="d")
    assert all(pair.count("d") == 1 for pair in pairs)
    assert 440 < sum(left == "d" for left, _ in pairs) < 560


def test_single_draws_vary_and_a_seed_repeats():
    assert len({draw([], "abc", count=1, seed=seed)[0] for seed in range(60)}) == 6
    assert draw([], "abc") == draw([], "abc")


def test_no_pairs_without_two_models():
    assert draw([], "a") == draw([], "") == draw([], "ab", count=0) == []


def test_a_focus_that_is_not_live_is_refused():
    with pytest.raises(InputError, match="gone is not a live model"):
        draw([], "ab", focus="gone")
