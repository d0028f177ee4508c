"""How often `compare` errs, through the functions that its DAG calls: `python -m benchmarks.comparisons`.

The records are real. The replies and the judge are planted: each conversation favours one model or the other, and a
reply adds luck of its own, which a greedy model repeats. Each run has a fresh set of such conversations.
"""

import argparse
import itertools
import logging
import tempfile
from collections import Counter
from contextlib import nullcontext, suppress
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import norm

from tests.pipeline.ranking.helpers import number_of, use_conversations
from tests.support import tiny_models
from tests.support.scores import answer, score
from tests.support.yard import FakeServers, Yard
from tiltyard.arena.ratings import POINTS
from tiltyard.errors import TransientError
from tiltyard.pipeline.deployments import deploy
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import compare, fights, judge, judged_battles
from tiltyard.records import tables
from tiltyard.settings import PRESETS, Settings
from tiltyard.submission.votes.study import DEFAULT_MARGIN

EFFECT_SD = 150  # points
_EFFECTS = EFFECT_SD * norm.ppf(np.arange(0.0005, 1, 0.001))
TRIES = 3  # of the task, by Airflow
_ARENA_SETTINGS = ("battle_budget", "deciding_votes", "rating_min_battles")


def gap_over_conversations(centre):
    """The gap that a model's share of the wins stands for, over all conversations, if this is their mean effect."""
    return POINTS * logit(expit((centre + _EFFECTS) / POINTS).mean())


class Planted:
    """The two models and their judge. The new model's reply says what will become of it."""

    name = "planted"

    def __init__(self, seed, new, size, gap, is_greedy, failing):
        self.rng, self.new = np.random.default_rng([seed, size]), new
        centre = brentq(lambda centre: gap_over_conversations(centre) - gap, -999, 999)
        self.chances = expit(self.rng.normal(centre, EFFECT_SD, size) / POINTS)
        self.losses_unjudged = failing / expit(-gap / POINTS)
        self.greedy_replies = is_greedy and [self._reply(number) for number in range(size)]

    def chat(self, platform, name, conversation):
        number = number_of(conversation)
        return answer("old" if name != self.new else (self.greedy_replies or {number: self._reply(number)})[number])

    def prefer(self, conversation, left, right):
        if "unjudged" in (left, right):
            raise TransientError("no verdict")
        return "left" if left == "wins" or right == "loses" else "right"

    def _reply(self, number):
        if self.rng.random() < self.chances[number]:
            return "wins"
        return "unjudged" if self.rng.random() < self.losses_unjudged else "loses"


def one_thread(workers):
    """Starting threads would take most of the time, and their order would undo the seed."""
    return nullcontext(SimpleNamespace(map=map))


def comparisons(yard, size, is_greedy, gap, failing, seeds):
    """The shares of each verdict and of failed runs, and the mean of the battles.

    After a failed run the verdict is still taken, as `--battles 0` would give it.
    """
    use_conversations(yard, size)
    yard.configure(battle_judge=Planted.name)
    jobs = [yard.live(temperature=0 if is_greedy else 1) for _ in range(2)]
    for job in jobs:
        score(yard, job)
    new, old = (job.submission_id for job in jobs)
    seen, battles = Counter(), []
    for seed in range(seeds):
        planted, run = Planted(seed, new, size, gap, is_greedy, failing), yard.run("compare", {"new": new, "old": old})
        with (
            patch.object(judge, "load_battle_judge", return_value=planted),
            patch.object(judged_battles, "chat", planted.chat),
            patch.object(fights, "ThreadPoolExecutor", one_thread),
            patch("tiltyard.polling.RETRY_PAUSES_SECONDS", ()),
        ):
            for _ in range(TRIES):
                with suppress(TransientError):
                    compare.fight(yard.platform, run)
                    break
            else:
                seen["failed"] += 1
        found = compare.report(yard.platform, run)
        seen[found.verdict] += 1
        battles.append(found.battles)
        with yard.platform.db.write() as db:
            db.execute(tables.battles.delete())
            db.execute(tables.fits.delete())  # or as many new votes would look like the old ones
    for job in jobs:
        yard.act(job, "teardown")
    return Counter({name: count / seeds for name, count in seen.items()}), fmean(battles)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--preset", choices=PRESETS, default="local", help="whose budget, rounds and deciding votes")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 100, 320])
    parser.add_argument("--gaps", type=float, nargs="+", default=[0, -DEFAULT_MARGIN])
    parser.add_argument("--failing", type=float, nargs="+", default=[0, 1 / 3], help="shares of the battles")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(deploy, "await_completion", FakeServers.await_completion),
    ):
        preset = {name: value for name, value in PRESETS[options.preset].items() if name in _ARENA_SETTINGS}
        platform = Platform(Settings(home=Path(folder), folder_roots=[folder], measure_in_turns=False, **preset))
        platform.db.migrate()
        platform.servers = FakeServers()
        yard = Yard(platform, tiny_models.causal(Path(folder) / "model"))
        for failing, size, is_greedy, gap in itertools.product(
            options.failing, options.sizes, (True, False), options.gaps
        ):
            shares, battles = comparisons(yard, size, is_greedy, gap, failing, options.seeds)
            case = f"{size} conversations, {'greedy' if is_greedy else 'sampled'}, gap {gap:g}, {failing:.0%} failing"
            found = ", ".join(f"{name} {share:.1%}" for name, share in sorted(shares.items()))
            print(f"{case}: {found}; {battles:,.0f} battles", flush=True)


if __name__ == "__main__":
    main()
