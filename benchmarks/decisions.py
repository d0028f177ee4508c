"""Combined ratings and `tune`, each against a known truth: `python -m benchmarks.decisions`.

Combined ratings use 26,919 battles of Chatbot Arena, from github.com/Networks-Learning/prediction-powered-ranking. In
each split, the people's votes that are not rated are the truth. `tune` searches 64 variants of six two-level
settings. A setting's effect has a standard deviation of 20 points, and each variant's own effect one of 8.
"""

import csv
import itertools
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.special import expit

from benchmarks.comparisons import EFFECT_SD, gap_over_conversations
from tiltyard.arena import halving
from tiltyard.arena.duel import MOST_REPEATS, Duel
from tiltyard.arena.ratings import POINTS, fit, fit_combined
from tiltyard.arena.sequential import Gap
from tiltyard.arena.tally import Tally

ARENA = Path(__file__).parents[2] / "shared" / "data" / "arena-people-and-judges.csv"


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


def tuning(seed, battles, effects=20, own=8, conversations=320):
    """64 variants of six two-level settings, each of which does better on some conversations than on others.

    As in `tune`, the search has half of the conversations and the final the rest, and a reply meets two others.
    Returns how far the pick is behind the best, and whether its gain's interval holds the truth.
    """
    rng = np.random.default_rng(seed)
    levels = np.array(list(itertools.product((0, 1), repeat=6)))
    points = levels @ rng.normal(0, effects, 6) + rng.normal(0, own, 64)
    on_each = (points + rng.normal(0, EFFECT_SD / 2**0.5, (conversations, 64))) / POINTS
    searched = itertools.cycle(on_each[::2])

    def replies(strengths):
        """Their merits, so that the better of two wins as often as a Bradley-Terry fit expects."""
        return strengths + rng.gumbel(size=len(strengths))

    def fight(names, count):
        votes = []
        while len(votes) < count:
            merits, ring = replies(next(searched)), rng.permutation(names).tolist()
            pairs = zip(ring, ring[1:] + ring[:1] if len(ring) > 2 else ring[1:], strict=False)
            votes += [
                (left, right, "left" if merits[int(left)] > merits[int(right)] else "right") for left, right in pairs
            ]
        return votes[:count], {}

    final = int(battles * halving.FINAL_SHARE)
    variants = {str(number): dict(enumerate(each)) for number, each in enumerate(levels)}
    best, duel = int(halving.search(variants, battles - final, fight).best), Duel("pick")
    for number in ([*range(1, conversations, 2)] * MOST_REPEATS)[:final] if best else ():
        pick, start = replies(on_each[number, [best, 0]])
        duel.add(number, "pick", "left" if pick > start else "right")
    truth, gain = gap_over_conversations(points[best] - points[0]), duel.fixed_gap() if best else Gap(0, 0, 0)
    return points.max() - points[best], gain.low - 1e-6 <= truth <= gain.high + 1e-6


def main():
    if ARENA.exists():
        for name, (error, ratio) in error_ratios(ARENA, 40).items():
            print(f"{name}: an error of {error:.1f} points, {ratio:.3f} of people alone")
    for error, votes in ((0, 1000), (30, 1000), (30, 200), (30, 10_000), (100, 1000), (None, 1000)):
        print(f"Judge's error {error}, {votes} votes: coverage {combined_coverage(error, 200, votes):.1%}")
    for size in (20, 100, 320):
        near = fmean(tuning(seed, 16_000, conversations=size)[0] <= 10 for seed in range(200))
        covered = fmean(tuning(seed, 16_000, 0, 0, size)[1] for seed in range(200))
        print(
            f"tune on {size} conversations: within 10 points in {near:.1%}; among equals it covers 0 in {covered:.1%}"
        )


if __name__ == "__main__":
    main()
