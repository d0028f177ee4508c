"""Combined ratings, `compare` and `tune`, each against a known truth: `python -m tests.benchmarks.decisions`."""

import csv
import itertools
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from tiltyard.arena import halving
from tiltyard.arena.ratings import POINTS, fit, fit_combined
from tiltyard.arena.sequential import Gap
from tiltyard.arena.tally import Tally
from tiltyard.submission.votes.study import DEFAULT_MARGIN

ARENA = Path(__file__).parents[3] / "shared" / "data" / "arena-people-and-judges.csv"


def centred(ratings, names):
    points = np.array([ratings.by_name[name].rating for name in names])
    return points - points.mean()


def error_ratios(path, splits):
    """Of 1,000 people's votes with each judge's 13,000 as a prior, to those alone. The other people are the truth."""
    with path.open() as file:
        rows = list(csv.DictReader(file))
    squares = Counter()
    for seed in range(splits):
        order = np.random.default_rng(seed).permutation(len(rows))

        def tally(column, part, order=order):
            return Tally.from_votes((rows[i]["left"], rows[i]["right"], rows[i][column]) for i in order[part])

        truth, people = tally("human", slice(13_000, None)), tally("human", slice(1000))
        fits = {judge: fit_combined(people, tally(judge, slice(13_000))) for judge in ("gpt4", "gpt35")}
        for name, ratings in (fits | {"people": fit(people)}).items():
            squares[name] += np.mean((centred(ratings, truth.names) - centred(fit(truth), truth.names)) ** 2) / splits
    return {name: (mean**0.5, (mean / squares["people"]) ** 0.5) for name, mean in squares.items()}


def random_votes(rng, points, count, ties=0.0):
    left = rng.integers(len(points), size=count)
    right = (left + rng.integers(1, len(points), size=count)) % len(points)
    chance, draw = expit((points[left] - points[right]) / POINTS), rng.random(count)
    tied = 2 * ties * np.minimum(chance, 1 - chance)
    winners = np.where(draw < chance - tied / 2, "left", np.where(draw < chance + tied / 2, "tie", "right"))
    return Tally.from_votes(zip(map(str, left), map(str, right), winners.tolist(), strict=True))


def combined_coverage(judge_error, seeds, votes=1000, ties=0.3):
    """20 models with a spread of 80 points. The judge sees 1.3 times that, plus an error for each model."""
    held = []
    for rng in map(np.random.default_rng, range(seeds)):
        truth = rng.normal(0, 80, 20)
        judged = rng.normal(0, 80, 20) if judge_error is None else 1.3 * truth + rng.normal(0, judge_error, 20)
        found = fit_combined(random_votes(rng, truth, votes, ties), random_votes(rng, judged, 10_000))
        ratings = [found.by_name[str(number)] for number in range(20)]
        centre = fmean(each.rating for each in ratings) - truth.mean()
        held += [each.low <= centre + true <= each.high for each, true in zip(ratings, truth, strict=True)]
    return fmean(held)


def comparisons(gap, seeds, budget=5000, round_size=8):
    """Each verdict's share, and the mean of the battles fought. A decision is sought after every round."""
    verdicts, battles = Counter(), []
    for rng in map(np.random.default_rng, range(seeds)):
        wins = np.cumsum(rng.random(budget) < expit(gap / POINTS))
        for fought in range(round_size, budget + 1, round_size):
            if (found := Gap.of_battles(wins[fought - 1], fought - wins[fought - 1])).is_decided(DEFAULT_MARGIN):
                break
        verdicts[found.verdict(DEFAULT_MARGIN)] += 1
        battles.append(fought)
    return {verdict: count / seeds for verdict, count in verdicts.items()}, fmean(battles)


def fixed_test_battles(power):
    """Of a one-sided 5% test that an equal model is not worse by the margin."""
    return (norm.ppf(0.95) + norm.ppf(power)) ** 2 / 4 / (expit(DEFAULT_MARGIN / POINTS) - 0.5) ** 2


def tuning(seed, battles, effects=20, own=8):
    """64 variants of six two-level settings. Returns how far the pick is behind the best, and its gain's interval."""
    rng = np.random.default_rng(seed)
    levels = np.array(list(itertools.product((0, 1), repeat=6)))
    points = dict(zip(map(str, range(64)), levels @ rng.normal(0, effects, 6) + rng.normal(0, own, 64), strict=True))

    def fight(names, count):
        rings = (rng.permutation(names).tolist() for _ in range(count))
        pairs = list(
            itertools.islice((pair for ring in rings for pair in zip(ring, ring[1:] + ring[:1], strict=True)), count)
        )
        wins = rng.random(count) < expit(np.array([points[left] - points[right] for left, right in pairs]) / POINTS)
        return [(*pair, "left" if won else "right") for pair, won in zip(pairs, wins, strict=True)], {}

    final = int(battles * halving.FINAL_SHARE)
    best = halving.search({name: dict(enumerate(levels[int(name)])) for name in points}, battles - final, fight).best
    wins = rng.binomial(final, expit((points[best] - points["0"]) / POINTS))
    return max(points.values()) - points[best], halving.final_gain(wins, final - wins, 0)


def main():
    if ARENA.exists():
        for name, (error, ratio) in error_ratios(ARENA, 40).items():
            print(f"{name}: an error of {error:.1f} points, {ratio:.3f} of people alone")
    for error, votes in ((0, 1000), (30, 1000), (30, 200), (30, 10_000), (100, 1000), (None, 1000)):
        print(f"Judge's error {error}, {votes} votes: coverage {combined_coverage(error, 200, votes):.1%}")
    for gap in (0, -DEFAULT_MARGIN, 50, -50):
        print(f"compare at a gap of {gap:g}:", *comparisons(gap, seeds=400))
    print(
        f"A fixed test: {fixed_test_battles(0.8):,.0f} battles for 80% power, {fixed_test_battles(0.95):,.0f} for 95%"
    )
    print(f"tune picks within 10 points in {fmean(tuning(seed, 16_000)[0] <= 10 for seed in range(500)):.1%}")
    gains = [tuning(seed, 16_000, effects=0, own=0)[1] for seed in range(500)]
    print(
        f"Among identical variants, its interval covers 0 in {fmean(each.low <= 0 <= each.high for each in gains):.1%}"
    )


if __name__ == "__main__":
    main()
