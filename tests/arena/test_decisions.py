"""Voters' weights, combined ratings, the sequential test and the search. The benchmark has more seeds."""

from statistics import fmean

import numpy as np
import pytest

from benchmarks import decisions
from tiltyard.arena.duel import Duel
from tiltyard.arena.ratings import fit
from tiltyard.arena.sequential import Gap
from tiltyard.arena.tally import Tally
from tiltyard.arena.voters import capped_tally, voters_of


def test_a_voters_votes_are_all_counted_and_weigh_no_more_than_the_caps():
    tally = capped_tally([("ann", "a", "b", 900, 0, 0), ("ann", "b", "a", 0, 100, 0), (None, "a", "b", 0, 10, 0)])
    a, b = (fit(tally).by_name[name] for name in "ab")
    assert (a.rating, a.num_battles, a.num_wins) == (pytest.approx(b.rating), 1010, 1000)
    assert voters_of(tally) == {"a": 11, "b": 11}
    assert capped_tally([("ann", "a", str(rival), 50, 0, 0) for rival in range(20)]).battles.sum() == pytest.approx(30)


def test_intervals_hold_when_each_voter_has_a_taste_of_their_own():
    def covers(tally):
        ratings = fit(tally)
        return (
            abs(ratings.by_name["a"].rating - ratings.by_name["b"].rating)
            < 1.96 * ratings.difference_errors("ab")[0, 1]
        )

    by_voter, as_independent = [], []
    for rng in map(np.random.default_rng, range(200)):
        rows = [
            (str(voter), "a", "b", won, 10 - won, 0) for voter, won in enumerate(rng.binomial(10, rng.beta(1, 1, 40)))
        ]
        by_voter.append(covers(capped_tally(rows)))
        as_independent.append(covers(Tally.from_counts(row[1:] for row in rows)))
    assert fmean(by_voter) > 0.9 > 0.8 > fmean(as_independent)


def test_a_good_judge_cuts_the_error_and_a_poor_one_does_no_harm(shared_file):
    found = decisions.error_ratios(shared_file("arena-people-and-judges.csv"), splits=8)
    assert found["gpt4"][1] < 0.75 and found["gpt35"][1] < 1.03


@pytest.mark.parametrize("judge_error", [30, None])
def test_combined_intervals_cover(judge_error):
    assert 0.91 < decisions.combined_coverage(judge_error, seeds=50) < 0.98


def duels(share, seeds, conversations=100, repeats=3):
    """Each one's verdicts after every round, on conversations that differ widely."""
    for rng in map(np.random.default_rng, range(seeds)):
        duel, chances, verdicts = Duel("new"), rng.beta(2 * share, 2 * (1 - share), conversations), set()
        for number in [*range(conversations)] * repeats:
            duel.add(number, "new", "left" if rng.random() < chances[number] else "right")
            if duel.battles % 20 == 0:
                verdicts.add(duel.gap().verdict(25))
        yield verdicts


def test_a_duel_seldom_errs_though_it_looks_after_every_round_and_repeats_conversations():
    assert fmean("better" in verdicts for verdicts in duels(0.5, 100)) <= 0.05
    assert fmean(bool({"better", "no_worse"} & verdicts) for verdicts in duels(0.464, 100)) <= 0.05
    assert fmean("better" in verdicts for verdicts in duels(0.7, 20)) > 0.9


def test_a_judges_intervals_hold_when_conversations_are_repeated():
    covered = []
    for rng in map(np.random.default_rng, range(200)):
        rows = [(str(key), "a", "b", 30 * won, 30 * (1 - won), 0) for key, won in enumerate(rng.integers(2, size=50))]
        ratings = fit(capped_tally(rows))
        gap = ratings.by_name["a"].rating - ratings.by_name["b"].rating
        covered.append(abs(gap) < 1.96 * ratings.difference_errors("ab")[0, 1])
    assert fmean(covered) > 0.9


@pytest.mark.parametrize(
    ("outcomes", "verdict"),
    [
        ((16, 0, 0), "better"),
        ((0, 16, 0), "worse"),
        ((0, 0, 100), "no_worse"),
        ((6, 4, 0), "undecided"),
        ((0, 0, 0), "undecided"),
    ],
)
def test_verdicts(outcomes, verdict):
    gap = Gap.of_shares(*[np.repeat([1, 0, 0.5], outcomes)] * 2)
    assert gap.verdict(25) == verdict and gap.low <= gap.gap <= gap.high


def test_the_search_finds_the_best_and_its_gain_is_not_luck():
    assert fmean(decisions.tuning(seed, 16_000)[0] <= 10 for seed in range(20)) >= 0.7
    assert fmean(decisions.tuning(seed, 2000, effects=0, own=0, conversations=40)[1] for seed in range(60)) >= 0.9
