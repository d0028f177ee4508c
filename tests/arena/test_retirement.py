import json
from dataclasses import replace

import pytest
from pydantic import ValidationError

from benchmarks.retirement import Arena
from tiltyard.arena.policy import Contender, Policy
from tiltyard.arena.ratings import fit
from tiltyard.arena.retirement import decide, unsettled
from tiltyard.arena.tally import Tally
from tiltyard.settings import Settings

TOP_ONE = Policy(keep_top=1)
LADDER = [("a", "b", 300, 100, 0), ("b", "c", 300, 100, 0), ("c", "d", 300, 100, 0)]


def arena(rows, contenders):
    return fit(Tally.from_counts(rows)), [Contender(each) if isinstance(each, str) else each for each in contenders]


def decisions(rows, contenders, policy=TOP_ONE, **options):
    return {decision.name: decision for decision in decide(*arena(rows, contenders), policy, **options)}


def removed(*arguments, **options):
    return {name for name, decision in decisions(*arguments, **options).items() if decision.action == "deactivate"}


def waiting(rows, contenders, policy=TOP_ONE):
    return unsettled(*arena(rows, contenders), policy)


def friendly(name, score, samples):
    return Contender(name, family_friendly_score=score, family_friendly_samples=samples)


def test_models_confidently_outside_the_top_go_with_their_numbers():
    made = decisions(LADDER, "dcba", Policy(keep_top=2))
    assert [decision.action for decision in made.values()] == ["deactivate", "deactivate", "keep", "keep"]
    numbers = json.loads(json.dumps(made["d"].numbers, allow_nan=False))
    assert (numbers["num_battles"], numbers["rivals_confidently_better"], numbers["keep_top"]) == (400, 3, 2)
    assert made["d"].reason.startswith(f"Confidently outside the best 2: rated {numbers['rating']:.0f} (")


def test_retired_models_are_no_rivals():
    assert removed(LADDER, "cd") == {"d"}


def test_a_close_race_goes_on():
    rows = [("a", "b", 210, 190, 0)]
    assert decisions(rows, "ab")["b"].reason.startswith("Outside the best 1, but not confidently")
    assert waiting(rows, "ab") == {"a", "b"}


def test_the_gap_is_judged_by_its_own_error_and_not_by_two_intervals():
    rows = [("a", "b", 1100, 900, 0), ("a", "x", 5, 5, 0), ("x", "y", 500, 500, 0)]
    made = decisions(rows, "ab")
    assert made["b"].numbers["high"] > made["a"].numbers["low"]
    assert made["b"].action == "deactivate"


def test_both_sides_need_the_evidence_minimum():
    policy = Policy(keep_top=1, min_battles=100)
    assert removed([("a", "b", 80, 19, 0), ("a", "old", 50, 50, 0)], "ab", policy) == set()
    assert removed([("a", "b", 80, 19, 0), ("b", "old", 50, 50, 0)], "ab", policy) == set()
    assert removed([("a", "b", 80, 20, 0)], "ab", policy) == {"b"}


def test_at_the_cap_a_plain_lead_decides():
    assert removed([("a", "b", 2505, 2494, 0)], "ab") == set()
    assert "at the cap of 5,000 battles" in decisions([("a", "b", 2505, 2495, 0)], "ab")["b"].reason


def test_a_dead_heat_at_the_cap_keeps_both_and_ends_the_battles():
    rows = [("a", "b", 2500, 2500, 0)]
    assert removed(rows, "ab") == waiting(rows, "ab") == set()


def test_lucky_newcomers_do_not_unseat_a_capped_champion():
    rows = [("champion", "old", 3000, 2000, 0)] + [(name, "champion", 110, 90, 0) for name in "xyz"]
    assert removed(rows, ["champion", *"xyz"]) == set()
    assert waiting(rows, ["champion", *"xyz"]) == set("xyz")


def test_nobody_is_retired_across_groups():
    rows = [("a", "b", 5000, 1000, 0), ("c", "d", 3050, 2950, 0)]
    assert removed(rows, "abcd", Policy(keep_top=2)) == set()
    assert removed(rows, "abcd") == {"b", "d"}
    assert "no battles connect to 2 other live models" in decisions(rows, "abcd")["c"].reason
    assert waiting(rows, "ac") == {"a", "c"}


def test_a_spared_model_stays_and_still_counts_as_a_rival():
    made = decisions(LADDER, ["a", Contender("b", spared="it is protected"), "c"], Policy(keep_top=1))
    assert made["b"].action == "spare"
    assert made["b"].reason.endswith("Spared: it is protected.")
    assert removed(LADDER, [Contender("a", spared="it is protected"), "b"]) == {"b"}


@pytest.mark.parametrize(("limit", "gone"), [(0, ""), (1, "d"), (2, "cd"), (9, "bcd")])
def test_the_worst_go_first_up_to_the_limit(limit, gone):
    made = decisions(LADDER, "abcd", max_removals=limit)
    assert [made[name].action for name in "bcd"] == ["deactivate" if name in gone else "spare" for name in "bcd"]


def test_a_spared_model_does_not_use_up_the_limit():
    assert removed(LADDER, [*"abc", Contender("d", spared="it is protected")], max_removals=1) == {"c"}


@pytest.mark.parametrize(
    ("score", "samples", "goes"),
    [
        (0, 1, False),
        (0, 2, True),
        (0.85, 40, False),
        (0.85, 5000, True),
        (1, 1, False),
        (None, None, False),
        (0, 0, False),
    ],
)
def test_the_floor_needs_confidence(score, samples, goes):
    contenders = ["a", friendly("b", score, samples)]
    assert removed([], contenders, Policy(family_friendly_floor=0.9)) == ({"b"} if goes else set())
    assert removed([], contenders, Policy()) == set()


def test_a_model_below_the_floor_takes_nobody_with_it():
    policy = Policy(keep_top=1, family_friendly_floor=0.9)
    assert removed(LADDER, [friendly("a", 0.1, 100), "b", "c"], policy) == {"a", "c"}


def test_the_last_live_model_stays():
    made = decisions([], [friendly("a", 0.3, 100), friendly("b", 0.1, 100)], Policy(family_friendly_floor=0.9))
    assert (made["a"].action, made["b"].action) == ("spare", "deactivate")
    assert "last live model" in made["a"].reason


def test_a_model_still_unrated_after_the_limit_goes():
    contenders = [Contender("a", days_live=30), Contender("stale", days_live=7.5), Contender("new", days_live=6.9)]
    assert removed(LADDER, contenders) == set()
    assert removed(LADDER, contenders, replace(TOP_ONE, unrated_days=7)) == {"stale"}


def test_battles_stop_for_the_clearly_in_and_the_clearly_out():
    rows = [("best", "b", 300, 100, 0), ("b", "c", 205, 195, 0), ("c", "worst", 300, 100, 0)]
    assert waiting(rows, ["best", "b", "c", "worst"], Policy(keep_top=2)) == {"b", "c"}


def test_with_room_for_all_only_the_unrated_need_battles():
    assert waiting([("a", "b", 100, 100, 0)], ["a", "b", "new"], Policy()) == {"new"}


def test_one_model_or_none_has_nothing_to_wait_for():
    assert waiting([], "a") == waiting([], "") == set()
    assert decisions([], "") == {}


@pytest.mark.parametrize("seed", range(3))
def test_a_simulated_arena_settles_on_good_models_well_within_chaiverses_battles(seed):
    outcome = Arena(seed).admit_and_settle(20)
    assert (outcome.survivors, outcome.bad_drop) == (3, False)
    assert outcome.battles < 25_000


@pytest.mark.parametrize(
    "setting",
    [
        {"keep_top": 0},
        {"retire_min_battles": 0},
        {"max_removals": -1},
        {"family_friendly_floor": 90},
        {"unrated_days": -1},
    ],
)
def test_a_senseless_policy_is_refused(setting):
    with pytest.raises(ValidationError, match=next(iter(setting))):
        Settings(**setting)


def test_each_decision_names_its_rule():
    rows = [*LADDER, ("a", "close", 102, 98, 0), ("a", "capped", 505, 495, 0)]
    field = ["a", "b", "close", "capped", "new", Contender("stale", days_live=9), friendly("rude", 0.1, 100)]
    made = decisions(rows, field, Policy(keep_top=1, battle_cap=1000, family_friendly_floor=0.9, unrated_days=7))
    assert {name: each.rule for name, each in made.items()} == {
        "a": "among_the_best",
        "b": "outranked",
        "close": "not_confidently_out",
        "capped": "behind_at_cap",
        "new": "too_little_evidence",
        "stale": "unrated_too_long",
        "rude": "below_floor",
    }
