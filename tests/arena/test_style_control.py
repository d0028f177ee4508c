"""Simulated votes, from planted ratings and a planted taste for length and markdown."""

import json

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from typer.testing import CliRunner

from tiltyard.arena.ratings import POINTS, PRIOR_SD, fit
from tiltyard.arena.style_control import style_gap, style_ratings, styled_tally
from tiltyard.arena.tally import Tally
from tiltyard.cli.app import app
from tiltyard.submission.votes.style import UNMEASURED, style_difference, style_of

TASTE = np.array([2.0, 0.4, 0.0, 0.3])
POINTS_OF = np.array([60.0, 20.0, -20.0, -60.0])
WORDINESS = np.array([-0.5, 0.0, 0.0, 0.5])  # the worst model writes the most


def simulated(seed, count, points=POINTS_OF, wordiness=WORDINESS, voters=None):
    rng = np.random.default_rng(seed)
    left = rng.integers(len(points), size=count)
    right = (left + rng.integers(1, len(points), size=count)) % len(points)
    style = np.tanh(rng.normal(0, 0.4, (count, 4)) + (wordiness[left] - wordiness[right])[:, None] / 2)
    won = rng.random(count) < expit((points[left] - points[right]) / POINTS + style @ TASTE)
    return [
        (voters and f"voter {number % voters}", f"m{one}", f"m{other}", "left" if has_won else "right", *own)
        for number, (one, other, has_won, own) in enumerate(zip(left, right, won, style.tolist(), strict=True))
    ]


def rated(votes, plain_votes=(), **options):
    plain = fit(Tally.from_votes(vote[1:4] for vote in [*votes, *plain_votes]))
    return plain.by_name, style_ratings(styled_tally(votes), plain, **options)


def centred(styled):
    points = np.array([styled[name].points for name in sorted(styled)])
    return points - points.mean()


def test_markdown_is_counted_outside_code():
    reply = "# Title\n\n- **one**\n  2. __two__\n#tag -3 * 4\n```py\n# comment\n- x\n```\n"
    assert style_of(reply) == (len(reply) - 1, 2, 1, 2)
    assert style_difference("- abcd", "ab") == (0.5, 1, 0, 0) and style_difference("", "") == (0, 0, 0, 0)
    assert style_difference("a reply", None) is None


def test_the_planted_order_is_found_where_style_has_reversed_it():
    plain, styled = rated(simulated(0, 6000))
    assert plain["m3"].low > plain["m0"].high
    assert centred(styled) == pytest.approx(POINTS_OF, abs=15)
    assert styled["m0"].battles == plain["m0"].num_battles
    assert np.mean([each.points for each in styled.values()]) == pytest.approx(1114, abs=15)


def test_it_is_a_logistic_regression():
    votes = simulated(1, 1500)
    terms = np.array(
        [[(left == f"m{n}") - (right == f"m{n}") for n in range(4)] + own for _, left, right, _, *own in votes]
    )
    won, precision = np.array([vote[3] == "left" for vote in votes]), np.repeat([(POINTS / PRIOR_SD) ** 2, 0.01], 4)
    best = minimize(lambda x: np.logaddexp(0, terms @ x).sum() - won @ terms @ x + precision @ x**2 / 2, np.zeros(8)).x
    chance = expit(terms @ best)
    covariance = np.linalg.inv(terms.T * chance * (1 - chance) @ terms + np.diag(precision))[:4, :4]
    centring = np.eye(4) - 1 / 4
    _, styled = rated(votes)
    assert centred(styled) == pytest.approx(POINTS * centring @ best[:4], abs=0.05)
    margins = [styled[name].high - styled[name].points for name in sorted(styled)]
    assert margins == pytest.approx(1.96 * POINTS * np.sqrt((centring @ covariance @ centring).diagonal()), rel=0.05)


def test_the_intervals_hold_the_planted_ratings():
    held = []
    for seed in range(100):
        _, styled = rated(simulated(seed, 400, voters=100))
        margins = [styled[name].high - styled[name].points for name in sorted(styled)]
        held += list(abs(centred(styled) - POINTS_OF) < margins)
    assert 0.92 < np.mean(held) < 0.99


def test_battles_without_replies_move_no_gap_and_a_model_with_none_says_so():
    votes = simulated(2, 1000)
    _, alone = rated(votes)
    _, among_others = rated(votes, [(None, "m3", rival, "left") for rival in ("m0", "unmeasured")] * 500)
    assert among_others.pop("unmeasured") == UNMEASURED
    assert centred(among_others) == pytest.approx(centred(alone), abs=0.02)


def test_one_voter_is_capped():
    votes, stuffed = simulated(3, 3000, voters=1000), [("fan", "m3", "m0", "left", 0, 0, 0, 0)]
    honest, capped, once = (centred(rated(votes + stuffed * count)[1]) for count in (0, 5000, 10))
    assert capped == pytest.approx(once, abs=0.02) and capped == pytest.approx(honest, abs=15)


def test_what_cannot_be_known_is_null_with_its_cause():
    apart = [(None, "x", "y", winner, 0, 0, 0, 0) for winner in ("left", "right")] * 20
    rare = [(None, "rare", "m0", "tie", 0, 0, 0, 0)]
    _, styled = rated(simulated(4, 500) + apart + rare, [(None, "x", "m0", "tie")], min_battles=4)
    assert styled["x"].points is None and "connect" in styled["x"].cause
    assert styled["rare"].points is None and "fewer than 4" in styled["rare"].cause

    always_longer = [(None, "long", "short", winner, 0.5, 0, 0, 0) for winner in ("left", "left", "right")] * 500
    for found in (rated(always_longer)[1]["long"], style_gap(always_longer, "long")):
        assert (found.points, found.battles) == (None, 1500) and "alike in style" in found.cause
    assert style_gap([], "long") == UNMEASURED


def test_a_gap_is_from_the_first_models_side():
    votes = simulated(5, 4000, np.array([0.0, -50.0]), np.array([0.0, 0.8]))
    ahead, behind = style_gap(votes, "m0"), style_gap(votes, "m1")
    assert 0 < ahead.low < 50 < ahead.high and (behind.low, behind.high) == (-ahead.high, -ahead.low)


def test_repeats_of_a_conversation_do_not_narrow_a_gap():
    votes = simulated(6, 100, np.zeros(2), np.array([0.0, 0.4]), voters=100)
    once, repeated = style_gap(votes, "m0"), style_gap(votes * 10, "m0")
    assert repeated.high - repeated.low > 0.9 * (once.high - once.low)
    assert "fewer than 10 conversations" in style_gap(votes[:9] * 10, "m0").cause


def test_a_file_with_replies_is_rated_with_style_held_equal(tmp_path):
    rows = [
        {"left": left, "right": right, "winner": winner}
        | {"left_reply": "a" * round(100 + 99 * length), "right_reply": "b" * round(100 - 99 * length)}
        for _, left, right, winner, length, *_ in simulated(7, 1500)
    ]
    (file := tmp_path / "votes.jsonl").write_text(
        "\n".join(map(json.dumps, [*rows, {"left": "bare", "right": "m0", "winner": "tie"}]))
    )
    found = {each["name"]: each for each in json.loads(CliRunner().invoke(app, ["rate", str(file), "--json"]).stdout)}
    assert found["m3"]["rating"] > found["m0"]["rating"]
    assert found["m3"]["style_controlled"]["high"] < found["m0"]["style_controlled"]["low"]
    assert found["bare"]["style_controlled"] == UNMEASURED.model_dump()
