"""CPU time and peak memory of rating votes that are already in memory: `python -m benchmarks.fit [MODELS]`."""

import argparse
import resource
import time

import numpy as np
from scipy.special import expit

from tiltyard.arena.ratings import POINTS, fit
from tiltyard.arena.tally import Tally


def planted_rows(models, battles):
    """One row a battle between random pairs, which is the most pairs that so many battles can touch."""
    rng = np.random.default_rng(0)
    planted = rng.normal(0, 50, models)
    names = np.array([f"model-{number}" for number in range(models)], dtype=object)
    left = rng.integers(models, size=battles)
    right = (left + rng.integers(1, models, size=battles)) % models
    won = rng.binomial(1, expit((planted[left] - planted[right]) / POINTS))
    return zip(names[left], names[right], won.tolist(), (1 - won).tolist(), [0] * battles, strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=int, nargs="?", default=1000)
    rows = planted_rows(parser.parse_args().models, 1_000_000)
    started = time.process_time()
    tally = Tally.from_counts(rows)
    tallied = time.process_time()
    ratings = fit(tally)
    fitted = time.process_time()
    print(
        f"{len(ratings.by_name):,} models, {tally.battles.sum():,.0f} battles: tally {tallied - started:.2f} s, "
        f"fit {fitted - tallied:.2f} s, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
    )


if __name__ == "__main__":
    main()
