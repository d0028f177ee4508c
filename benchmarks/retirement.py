"""How many battles retirement takes, and how often it drops the wrong model: `python -m benchmarks.retirement`.

A round is 100 battles for each live model (50 battles a model, as each has two sides), then a decision. Rounds go on
until only `keep_top` models are live or none is unsettled. Every battle is counted.

With `--conversations N` a judge votes, and each conversation favours one of two models with a standard deviation of
150 points. The docs' rows for a judge are from `--nights 0 --seeds 200 --conversations 320` and `--nights 0 --seeds
40 --conversations 100`. The constants were tuned on other seeds.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from scipy.stats import binomtest

from benchmarks.comparisons import EFFECT_SD
from tiltyard.arena.duel import MOST_REPEATS
from tiltyard.arena.pairing import Schedule, draw_pairs
from tiltyard.arena.policy import Contender, Policy
from tiltyard.arena.ratings import POINTS, fit
from tiltyard.arena.retirement import decide, unsettled
from tiltyard.arena.tally import Tally
from tiltyard.arena.voters import capped_tally, voters_of

POLICY = Policy(keep_top=3)
MODELS, SPREAD, ROUND, TOLERANCE = 20, 50, 100, 10
NIGHTS, NEWCOMERS = 4, 5
CHAIVERSE_BATTLES_A_MODEL = 5000 / 2


@dataclass(frozen=True)
class Outcome:
    arrivals: int
    battles: int
    bad_drop: bool
    survivors: int


class Arena:
    """Models with planted ratings, paired and retired by the shipped code."""

    def __init__(self, seed, pairing=draw_pairs):
        # Planted ratings have their own stream, so that every pairing meets the same models.
        self.planting, self.rng = np.random.default_rng(seed).spawn(2)
        self.pairing = pairing
        self.planted, self.live, self.wins = {}, [], Counter()
        self.ratings = fit(Tally.from_counts([]))

    def admit_and_settle(self, arrivals):
        for rating in self.planting.normal(0, SPREAD, arrivals):
            self.live.append(Contender(f"model-{len(self.planted)}"))
            self.planted[self.live[-1].name] = rating
        best = sorted((model.name for model in self.live), key=self.planted.get)[-POLICY.keep_top :]
        before = self.wins.total()
        while len(self.live) > POLICY.keep_top and unsettled(self.ratings, self.live, POLICY) and self._play_round():
            decisions = decide(self.ratings, self.live, POLICY)
            self.live = [each for each, made in zip(self.live, decisions, strict=True) if made.action != "deactivate"]
        kept = {model.name for model in self.live}
        bad_drop = any(
            self.planted[dropped] - self.planted[usurper] > TOLERANCE
            for dropped in set(best) - kept
            for usurper in kept - set(best)
        )
        return Outcome(arrivals, self.wins.total() - before, bad_drop, len(kept))

    def _play_round(self):
        """Returns whether any battle was left to fight."""
        pairs = Counter(self.pairing(self.ratings, self.live, POLICY, ROUND * len(self.live) // 2, self.rng))
        leads = np.array([self.planted[left] - self.planted[right] for left, right in pairs])
        left_wins = self.rng.binomial(list(pairs.values()), expit(leads / POINTS)).tolist()
        for ((left, right), battles), won in zip(pairs.items(), left_wins, strict=True):
            self.wins[left, right] += won
            self.wins[right, left] += battles - won
        self.ratings = fit(Tally.from_counts((*pair, won, 0, 0) for pair, won in self.wins.items()))
        return True


class JudgedArena(Arena):
    """A judge's battles on a set of conversations, on each of which a model is better or worse than usual."""

    def __init__(self, seed, pairing, conversations):
        super().__init__(seed, pairing)
        self.schedule, self.votes = Schedule(conversations), Counter()
        self.effects = defaultdict(lambda: self.rng.normal(0, EFFECT_SD / 2**0.5, conversations))

    def _play_round(self):
        before = self.wins.total()
        for pair in self.pairing(self.ratings, self.live, POLICY, ROUND * len(self.live) // 2, self.rng):
            if (number := self.schedule.take(*pair, MOST_REPEATS)) is not None:
                left, right = (self.planted[name] + self.effects[name][number] for name in pair)
                result = pair if self.rng.logistic() < (left - right) / POINTS else pair[::-1]
                self.wins[result] += 1
                self.votes[number, *result] += 1
        tally = capped_tally((*key, won, 0, 0) for key, won in self.votes.items())
        self.ratings, seen = fit(tally), voters_of(tally)
        weights = dict(zip(tally.names, tally.per_model(tally.battles, tally.battles), strict=True))
        self.live = [
            Contender(each.name, conversations=seen[each.name], weight=weights[each.name]) for each in self.live
        ]
        return self.wins.total() > before


def uniform_pairs(ratings, contenders, policy, count, rng):
    left = rng.integers(len(contenders), size=count)
    right = (left + rng.integers(1, len(contenders), size=count)) % len(contenders)
    return [(contenders[i].name, contenders[j].name) for i, j in zip(left.tolist(), right.tolist(), strict=True)]


def report(title, outcomes):
    battles = np.array([outcome.battles for outcome in outcomes])
    baseline = CHAIVERSE_BATTLES_A_MODEL * outcomes[0].arrivals
    bad = sum(outcome.bad_drop for outcome in outcomes)
    low, high = binomtest(bad, len(outcomes)).proportion_ci()
    print(
        f"{title}: {battles.mean():,.0f} battles on average against {baseline:,.0f}, "
        f"{baseline / battles.mean():.2f} times fewer (median {np.median(battles):,.0f}, most {battles.max():,}); "
        f"bad drops in {bad} of {len(outcomes)}, {bad / len(outcomes):.1%} (95% interval {low:.1%} to {high:.1%}); "
        f"{sum(outcome.survivors > POLICY.keep_top for outcome in outcomes)} ended with over {POLICY.keep_top} live",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--nights", type=int, default=NIGHTS, help=f"later nights, each with {NEWCOMERS} newcomers")
    parser.add_argument("--uniform", action="store_true", help="pair at random, for comparison")
    parser.add_argument("--conversations", type=int, help="a judge's battles on so many, in place of people's")
    options = parser.parse_args()

    openings, runs = [], []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        pairing = uniform_pairs if options.uniform else draw_pairs
        arena = JudgedArena(seed, pairing, options.conversations) if options.conversations else Arena(seed, pairing)
        openings.append(arena.admit_and_settle(MODELS))
        runs.append([arena.admit_and_settle(NEWCOMERS) for _ in range(options.nights)])
    report(f"{MODELS} models at once", openings)
    if options.nights:
        report(f"Each night of {NEWCOMERS} newcomers", [night for run in runs for night in run])
        spoilt = sum(any(night.bad_drop for night in run) for run in runs)
        print(f"Runs with a bad drop on any of their {options.nights} nights: {spoilt} of {len(runs)}")


if __name__ == "__main__":
    main()
