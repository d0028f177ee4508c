"""How often 95% intervals hold planted ratings: `python -m benchmarks.coverage`."""

import numpy as np
from scipy.special import expit

from tiltyard.arena.ratings import CENTRE, POINTS, fit
from tiltyard.arena.tally import Tally


def planted_tally(planted, battles, tie_share, rng):
    """Random pairs of the models "0", "1" and so on. A tie takes equally from both sides' chances of winning."""
    first, second = np.triu_indices(len(planted), 1)
    score = expit((planted[first] - planted[second]) / POINTS)
    tie = np.minimum(tie_share, 2 * np.minimum(score, 1 - score))
    meetings = rng.multinomial(battles, np.full(len(first), 1 / len(first)))
    chances = np.column_stack([score - tie / 2, 1 - score - tie / 2, tie]).clip(0)
    results = rng.multinomial(meetings, chances).T.tolist()
    return Tally.from_counts(zip(map(str, first), map(str, second), *results, strict=True))


def coverage(tie_share, battles_a_model, seeds, models=20, spread=50):
    covered = 0
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        planted = rng.normal(0, spread, models)
        planted += CENTRE - planted.mean()
        ratings = fit(planted_tally(planted, battles_a_model * models // 2, tie_share, rng))
        covered += sum(rating.low <= planted[int(name)] <= rating.high for name, rating in ratings.by_name.items())
    return covered / (seeds * models)


if __name__ == "__main__":
    for battles_a_model in (20, 100, 1000):
        for tie_share in (0, 0.4):
            share = coverage(tie_share, battles_a_model, seeds=1000)
            print(f"{battles_a_model:>5} battles a model, {tie_share:.0%} ties: {share:.1%} covered")
