"""Whose votes the arena rates, with style and without. People's votes here are simulated."""

import json
import random
import uuid

import pytest
from typer.testing import CliRunner

from tests.pipeline.ranking.helpers import OrderedJudge, compared, sweep, use_conversations
from tests.support.databases import on_sqlite
from tiltyard.cli.app import app
from tiltyard.pipeline.ranking import judge, rating
from tiltyard.pipeline.ranking.battles import set_votes_aside
from tiltyard.records import battles, judged, judges, styles, submissions, transcripts
from tiltyard.records.set_aside import Whose
from tiltyard.submission.messages import Conversation
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.learning import JudgeVersion
from tiltyard.submission.votes.standing import Agreement


def store(yard, winner, loser, count, judge=None):
    """The winner takes nine in ten. Returns the battles' ids."""
    given = {"left": winner.submission_id, "right": loser.submission_id, "kind": "judge" if judge else "human"}
    new = [
        Battle(battle_id=uuid.uuid4().hex, voter=judge, winner="left" if number % 10 else "right", **given)
        for number in range(count)
    ]
    with yard.platform.db.append() as db:
        battles.add(db, new)
    return [each.battle_id for each in new]


def accept(yard, letter, trained_on=()):
    version = JudgeVersion(name=f"learned@{letter * 12}", accepted=True, pairs=1, reasons=[], base="b", trained_by="t")
    with yard.platform.db.write() as db:
        judges.add(db, version, trained_on, [])
    return version.name


def battles_rated(yard, job):
    rating.refresh(yard.platform)
    return job.record().num_battles


@on_sqlite
def test_a_new_version_adds_to_the_ratings_and_going_back_takes_its_votes_out(yard, field):
    best, middle, _ = field
    yard.configure(battle_judge="learned", deciding_votes="judge")
    store(yard, best, middle, 100, first := accept(yard, "a"))
    second = accept(yard, "b")
    assert battles_rated(yard, best) == 100
    store(yard, best, middle, 30, second)
    assert battles_rated(yard, best) == 130 and rating.current_fit(yard.platform).standing.judge == second

    with yard.platform.db.write() as db:
        judges.use(db, first)
    assert battles_rated(yard, best) == 100
    store(yard, best, middle, 5, accept(yard, "c"))
    assert battles_rated(yard, best) == 105
    yard.configure(battle_judge=first)
    assert battles_rated(yard, best) == 100


@on_sqlite
def test_no_version_is_rated_on_what_any_version_picked(yard, field):
    best, middle, worst = field
    yard.configure(battle_judge="learned", deciding_votes="judge")
    store(yard, best, middle, 50, first := accept(yard, "a"))
    store(yard, worst, middle, 50, first)
    store(yard, worst, middle, 50, second := accept(yard, "b"))
    with yard.platform.db.write() as db:
        params = (record := worst.record()).generation_params.model_copy(update={"best_of": 4})
        submissions.save(db, record.replace(resolved_reward_model=second, generation_params=params))
    assert [battles_rated(yard, job) for job in field] == [50, 50, 0]


@on_sqlite
def test_training_votes_count_as_peoples_and_earn_the_judge_no_trust(yard, field):
    best, middle, _ = field
    yard.configure(battle_judge="learned", deciding_votes="combined")
    store(yard, best, middle, 1000, accept(yard, "a", trained_on=store(yard, best, middle, 200)))
    assert rating.current_fit(yard.platform).standing.trust == "unchecked"
    people, combined = (best.record().ratings[kind] for kind in ("human", "combined"))
    assert people.num_battles == 200
    assert combined.high - combined.low == pytest.approx(people.high - people.low, rel=0.05)

    later = store(yard, best, middle, 100)
    assert rating.current_fit(yard.platform).standing.trust == "agrees"
    store(yard, best, middle, 1, accept(yard, "b", trained_on=later))
    assert rating.current_fit(yard.platform).standing.trust == "unchecked"


@on_sqlite
@pytest.mark.parametrize("configured", ["", "silent"])
def test_the_judge_of_a_comparison_retires_nobody(yard, scored, ordered, configured):
    yard.configure(battle_judge=configured, deciding_votes="judge", operators=["owner"])
    assert compared(yard, "best", "worst", judge=OrderedJudge.name).verdict == "better"
    assert battles_rated(yard, scored[0]) == 0 and sweep(yard).deactivate() == []


@on_sqlite
def test_a_comparison_at_another_revision_does_not_move_the_configured_judge(yard, scored, ordered):
    ordered.name, pinned = f"org/judge@{'b' * 12}", f"org/judge@{'a' * 12}"
    yard.configure(battle_judge="org/judge", deciding_votes="judge", operators=["owner"])
    store(yard, *scored[:2], 5, pinned)
    assert compared(yard, "best", "worst", judge=ordered.name).battles > 5
    with yard.platform.db.read() as db:
        assert judge.pinned_judge(db, yard.platform.settings) == pinned
    assert battles_rated(yard, scored[0]) == 5


@on_sqlite
def test_a_check_discredits_a_judge_whose_votes_are_not_rated(yard, scored, ordered):
    yard.configure(battle_judge="silent", operators=["owner"])
    counts = {"battles": 1000, "agreed": 500, "judge_ties": 0, "people_ties": 0}
    with yard.platform.db.append() as db:
        judged.save_check(db, Agreement(judge=ordered.name, agreement=0.5, low=0.47, high=0.53, **counts))
    assert "judge" in compared(yard, "best", "worst", judge=ordered.name).blocked_by


def by_length(wordy, terse, count, **given):
    """The two are equal, but for their length."""
    rng = random.Random(0)
    for number in range(count):
        left, right = rng.randint(10, 200), rng.randint(10, 100)
        yield Battle(
            battle_id=uuid.uuid4().hex,
            left=wordy.submission_id,
            right=terse.submission_id,
            winner="left" if rng.random() < left**2 / (left**2 + right**2) else "right",
            conversation=Conversation.asking(str(number)),
            left_reply="a" * left,
            right_reply="b" * right,
            **given,
        )


def test_style_outlives_the_texts_and_decides_nothing(yard, scored, monkeypatch):
    wordy, terse, unmeasured = scored
    store(yard, terse, unmeasured, 100)
    with yard.platform.db.append() as db:
        battles.add(db, by_length(wordy, terse, 500))
        battles.add(db, by_length(wordy, terse, 50, voter="spammer"))
        assert transcripts.expire(db, now(), 1000) == 550
    set_votes_aside(yard.platform, Whose(voter="spammer"), "admin")
    one, other = (job.record() for job in (wordy, terse))
    assert one.celo_rating - other.celo_rating > 100
    assert abs(one.style_controlled.points - other.style_controlled.points) < 40
    assert one.style_controlled.battles == 500 and one.ratings["human"].style_controlled == one.style_controlled
    assert unmeasured.record().style_controlled.cause

    found = compared(yard, "best", "middle", battles=0)
    assert found.verdict == "better" and found.style_controlled.low < 0 < found.style_controlled.high
    assert any(reason.startswith("With length and markdown held equal") for reason in found.reasons)

    monkeypatch.setattr(styles, "MOST_RATED", 200)
    store(yard, terse, unmeasured, 1)
    rating.refresh(yard.platform)
    assert wordy.record().style_controlled.battles == 200


def test_a_judges_taste_for_length_is_taken_out_of_its_ratings_and_its_verdict(yard, scored):
    wordy, terse, _ = scored
    use_conversations(yard, 400)
    with yard.platform.db.append() as db:
        battles.add(db, by_length(wordy, terse, 500, kind="judge", voter=OrderedJudge.name))
        battles.add(db, by_length(wordy, terse, 20, kind="judge", voter="another"))
    found = compared(yard, "best", "middle", battles=0)
    assert found.low > 0 and found.style_controlled.low < 0 < found.style_controlled.high
    assert found.style_controlled.battles == 400
    assert wordy.record().ratings["judge"].style_controlled.battles == 500


@on_sqlite
def test_agreement_is_measured_on_the_votes_that_the_judge_has_not_trained_on(yard, field, ordered, database_url):
    def agreement():
        env = {"TILTYARD_HOME": str(yard.platform.settings.home), "TILTYARD_DATABASE_URL": database_url}
        return CliRunner().invoke(app, ["battles", "agreement", "--json"], env=env)

    taught, later = (list(by_length(*field[:2], count)) for count in (60, 7))
    with yard.platform.db.append() as db:
        battles.add(db, taught)
    ordered.name = accept(yard, "a", trained_on=[each.battle_id for each in taught])
    assert "has trained on every stored vote" in str((refused := agreement()).exception) + refused.output
    with yard.platform.db.append() as db:
        battles.add(db, later)
    assert json.loads((found := agreement()).stdout)["battles"] == 7 and "Leaving out 60 votes" in found.stderr
