"""Random arenas, through the functions that a sweep decides with."""

from collections import Counter
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from tiltyard.arena.policy import Contender, Policy
from tiltyard.arena.ratings import POINTS
from tiltyard.arena.tally import Tally
from tiltyard.arena.voters import capped_tally, without_weightiest_voter
from tiltyard.pipeline.ranking.fit import Fit, Votes
from tiltyard.pipeline.ranking.sweep_plan import SweepPlan
from tiltyard.settings import Settings
from tiltyard.submission.runs import now


def crowd(rng, points, votes_a_pair, voters):
    rows = Counter()
    for left, right in combinations(points, 2):
        for _ in range(rng.integers(*votes_a_pair)):
            won = bool(rng.random() < expit((points[left] - points[right]) / POINTS))
            rows[f"voter {rng.integers(voters)}" if voters else None, left, right, won] += 1
    return [(*key, count * won, count * (not won), 0) for (*key, won), count in rows.items()]


def plan(rows, lengths, policy, own_votes=()):
    """The leaderboard's order, and the models that are removed."""
    votes = Votes(capped_tally([*rows, *own_votes]), Tally.from_counts([]), None, {})
    evidence = Fit.of(votes, replace(votes, people=without_weightiest_voter(capped_tally(rows))), "human", now())
    records = {
        name: SimpleNamespace(max_output_tokens=length, deployment_id=None, submissions=[])
        for name, length in lengths.items()
    }
    field = evidence.ranked(
        Settings(ranked_output_tokens=64), [Contender(name, days_live=9) for name in lengths], records
    )
    removed = SweepPlan(evidence, field, policy, 10, records, {}).deactivations()
    shown = evidence.shown.values()
    ranked = [each.name for each in shown if lengths[each.name] == 64 and each.num_battles >= 20 and each.group == 0]
    return ranked, {each.submission_id for each in removed if each.action == "deactivate"}


def test_the_leaderboards_best_are_never_removed():
    removals = 0
    for rng in map(np.random.default_rng, range(150)):
        points = {f"model {number}": rng.normal(0, 120) for number in range(rng.integers(2, 9))}
        lengths = {name: rng.choice([64, 64, 64, 32]) for name in points}
        policy = Policy(
            int(rng.integers(1, 4)), int(rng.integers(5, 80)), int(rng.integers(40, 400)), None, rng.choice([None, 5])
        )
        own = [("its submitter", *rng.choice(list(points), 2, replace=False).tolist(), 500, 0, 0) for _ in range(3)]
        ranked, removed = plan(crowd(rng, points, (0, 50), rng.choice([0, 2, 6, 50])), lengths, policy, own)
        assert not removed & set(ranked[: policy.keep_top])
        removals += len(removed)
    assert removals > 100


@pytest.mark.parametrize("voters", [0, 60])
def test_no_single_voter_changes_who_leaves_a_settled_arena(voters):
    for rng in map(np.random.default_rng, range(25)):
        points = {f"model {number}": -150.0 * number for number in range(rng.integers(3, 7))}
        lengths, policy = dict.fromkeys(points, 64), Policy(int(rng.integers(1, len(points))))
        rows = crowd(rng, points, (150, 250), voters)
        assert plan(rows, lengths, policy)[1] == (losers := set(list(points)[policy.keep_top :]))
        upside_down = [
            ("rogue", low, high, 10 ** int(rng.integers(1, 6)), 0, 0) for high, low in combinations(points, 2)
        ]
        for flood in (upside_down, [row for row in upside_down if rng.random() < 0.4]):
            assert plan(rows + flood, lengths, policy)[1] == losers
