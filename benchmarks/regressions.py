"""How often expectations block two equal sampling models, and how often they catch one real regression.

The models are simulated: each meets an expectation with a given chance.
"""

import random
from collections.abc import Sequence

from tiltyard.evaluation.regressions import Draws, RegressionTest

Chances = tuple[float, float]  # the new model's, and the old one's


def compare(rows: Sequence[Chances], rng: random.Random) -> tuple[list[bool], int]:
    """Whether each row is found to be a regression, and the draws that it took in all."""
    test, found, total = RegressionTest(len(rows), is_greedy=False), [], 0
    for chances in rows:
        draws = Draws()
        while test.needs_a_draw(draws):
            new, old = (rng.random() < chance for chance in chances)
            draws = Draws(draws.total + 1, draws.met + new, draws.lost + (old > new), draws.won + (new > old))
        found.append(test.is_regression(draws))
        total += draws.total
    return found, total


def false_alarms(size: int, chance: float, runs: int) -> tuple[float, float]:
    """The share of comparisons that are blocked, and the draws for each row."""
    rng = random.Random(0)
    results = [compare([(chance, chance)] * size, rng) for _ in range(runs)]
    return sum(any(found) for found, _ in results) / runs, sum(total for _, total in results) / runs / size


def caught(regression: Chances, runs: int, size: int = 100) -> float:
    rng = random.Random(0)
    return sum(compare([regression, *[(0.9, 0.9)] * (size - 1)], rng)[0][0] for _ in range(runs)) / runs


if __name__ == "__main__":
    for size in (1, 10, 100, 1000):
        for chance in (0.5, 0.9):
            blocked, draws = false_alarms(size, chance, runs=max(500, 20_000 // size))
            print(f"{size} rows, each met {chance:.0%} of the time: {blocked:.1%} blocked, {draws:.1f} draws a row")
    for new, old in ((0, 1), (0, 0.9), (0.1, 0.9), (0.3, 1), (0.5, 1)):
        print(f"One of 100 rows falls from {old:.0%} to {new:.0%}: {caught((new, old), runs=1000):.1%} caught")
