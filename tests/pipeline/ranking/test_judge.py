"""A judge is one pinned thing, and is trusted as far as people have borne it out."""

import shutil

import pytest

from tests.pipeline.ranking.helpers import CLEAR_ORDER, actions, compared, sweep, use_conversations
from tests.support.databases import on_sqlite
from tiltyard.arena.judge_standing import speaks_for_people
from tiltyard.errors import InputError, TransientError
from tiltyard.pipeline.ranking import judge, judged_battles, rating, tune
from tiltyard.pipeline.rollout import going_live
from tiltyard.records import judged, standings
from tiltyard.settings import PRESETS
from tiltyard.submission.provider import Endpoint
from tiltyard.submission.votes.standing import Agreement

REVERSED = CLEAR_ORDER.replace("left", "?").replace("right", "left").replace("?", "right")


def fight(yard, budget=400):
    return judged_battles.fight_rounds(yard.platform, yard.run("battles", {}), budget)


def kept(yard):
    return {each.submission_id: each.reason for each in sweep(yard).report([])["kept"]}


def test_a_reward_model_never_judges_its_own_picks(yard, field, tiny_reward, vote):
    yard.configure(battle_judge=str(tiny_reward), deciding_votes="judge")
    with pytest.raises(InputError, match="its reward model is the battle judge"):
        yard.live(reward_repo=str(tiny_reward))
    yard.configure(operators=["owner"])
    picky = yard.live(model_name="picky", reward_repo=str(tiny_reward))
    single = yard.live(model_name="single", reward_repo=str(tiny_reward), best_of=1)
    blend = yard.live(
        model_name="mix", submission_type="blend", submissions=[picky.submission_id, field[0].submission_id]
    )
    for new, old in (("picky", "best"), ("best", "picky"), ("mix", "best")):
        with pytest.raises(InputError, match="cannot judge them too"):
            compared(yard, new, old)
    with pytest.raises(InputError, match="cannot judge them too"):
        tune.check(yard.platform, yard.run("tune", {"submission_id": "single", "space": {"best_of": [4]}}))

    fight(yard, 16)
    assert [bool(job.record().ratings) for job in (single, picky, blend)] == [True, False, False]
    vote(f"picky,best,left,judge,{judge.load_battle_judge(yard.platform).name}\n" * 100, ",kind,voter")
    assert "the judge picks its replies" in kept(yard)[picky.submission_id]
    assert "judge" in compared(yard, "picky", "best", battles=0).blocked_by


def test_a_judge_stays_as_it_voted_until_an_operator_moves_it(yard, field, tiny_reward, tmp_path):
    folder = shutil.copytree(tiny_reward, tmp_path / "judge")
    yard.configure(battle_judge=str(folder), deciding_votes="judge")
    fight(yard, 8)
    (folder / "config.json").write_text((folder / "config.json").read_text() + "\n")
    with pytest.raises(InputError, match="that folder has changed") as refusal:
        fight(yard, 2)
    assert sum(job.record().num_battles for job in field) == 2 * 8

    yard.configure(battle_judge=str(refusal.value).partition("set battle_judge to ")[2].split()[0])
    fight(yard, 2)
    assert sum(job.record().num_battles for job in field) == 2 * 2


def test_a_battle_at_a_later_commit_does_not_hide_those_before_it(yard, field, vote):
    yard.configure(battle_judge="org/judge", deciding_votes="judge")
    rows = f"best,worst,left,judge,org/judge@{'a' * 12}\n" * 1000 + f"best,worst,left,judge,org/judge@{'b' * 12}\n"
    vote(rows, ",kind,voter")
    rating.refresh(yard.platform)
    assert field[0].record().num_battles == 1000


def test_a_classifier_or_a_folder_beside_an_endpoints_connection_is_refused(yard, tiny_reward, monkeypatch):
    monkeypatch.setattr(yard.platform.credentials, "endpoint", lambda _, model: Endpoint("http://127.0.0.1:9", model))
    monkeypatch.setattr(judge, "is_classifier", lambda model, token: model == "org/classifier")
    for name in (str(tiny_reward), "org/classifier", f"org/pinned@{'a' * 12}", PRESETS["cluster"]["battle_judge"]):
        yard.configure(battle_judge=name)
        with pytest.raises(InputError, match="but the Connection tiltyard_battle_judge names an endpoint"):
            judge.load_battle_judge(yard.platform)
    yard.configure(battle_judge="org/chat")
    assert judge.load_battle_judge(yard.platform).name == "org/chat"


def test_an_unchecked_judge_deactivates_and_deletes_nothing_until_people_agree(yard, field, ordered, vote):
    best, middle, worst = field
    yard.configure(deciding_votes="judge", retention_days=0)
    fight(yard)
    assert actions(sweep(yard).deactivate()) == dict.fromkeys([middle.submission_id, worst.submission_id], "deactivate")
    assert sweep(yard).tear_down() == [] and "is unchecked" in sweep(yard).report([])["judge_agreement"]
    reasons = kept(yard)
    assert "Among the best 1" in reasons[best.submission_id]
    assert "retired on the word of the judge ordered" in reasons[worst.submission_id]

    yard.act(best, "deactivate")
    assert actions(sweep(yard).tear_down()) == {best.submission_id: "teardown"}
    vote(CLEAR_ORDER)
    assert actions(sweep(yard).tear_down()) == dict.fromkeys([middle.submission_id, worst.submission_id], "teardown")


@pytest.mark.parametrize("shown_by", ["votes", "a check"])
def test_a_judge_that_is_no_better_than_chance_stops_deciding(yard, scored, ordered, vote, shown_by):
    yard.configure(deciding_votes="judge")
    fight(yard)
    if shown_by == "votes":
        vote(REVERSED)
    else:
        counts = {"battles": 1000, "agreed": 500, "judge_ties": 0, "people_ties": 0}
        with yard.platform.db.append() as db:
            judged.save_check(db, Agreement(judge="ordered", agreement=0.5, low=0.47, high=0.53, **counts))
    made = sweep(yard).deactivate()
    assert len(made) == 2 and all(each.action == "spare" and "no better than chance" in each.reason for each in made)
    assert not compared(yard, "best", "middle").passes
    with yard.platform.db.read() as db:
        assert "The judge ordered is no better than chance" in standings.last_fit(db).judge_agreement


def test_one_voter_cannot_settle_a_judges_standing():
    crowd = [f"voter {number}" for number in range(60)]
    assert speaks_for_people(crowd) and speaks_for_people([None] * 50)
    assert not speaks_for_people(crowd[:49]) and not speaks_for_people(crowd + ["ann"] * 40)


def test_a_model_whose_losses_the_judge_fails_on_pushes_nobody_out(yard, scored, ordered, vote):
    best, _, worst = scored
    yard.configure(deciding_votes="judge", battle_budget=800)  # rounds of 40
    vote("worst,best,left,judge,ordered\n" * 100 + "best,middle,left,judge,ordered\n" * 100, ",kind,voter")
    assert actions(sweep(yard, dry_run=True).deactivate())[best.submission_id] == "deactivate"
    ordered.verdicts = 0
    with pytest.raises(TransientError):
        compared(yard, "worst", "middle")
    assert sweep(yard).deactivate() == [] and "have no vote" in kept(yard)[worst.submission_id]
    assert compared(yard, "worst", "best", battles=0).blocked_by == ["failures"]


def test_a_few_conversations_retire_nobody_however_many_battles_they_give(yard, field, ordered):
    use_conversations(yard, 5)
    yard.configure(deciding_votes="judge")
    assert 100 <= fight(yard) <= 3 * 5 * 10
    assert sweep(yard).deactivate() == []
    assert "judged on 5 of the 20 conversations needed" in kept(yard)[field[2].submission_id]


def test_the_live_models_group_is_the_ranked_one(yard, field, vote):
    retired = [yard.live(model_name=f"old{number}") for number in range(4)]
    for job in retired:
        yard.act(job, "deactivate")
    vote(CLEAR_ORDER + "".join(f"old0,old{number},left\n" for number in (1, 2, 3)) * 30)
    rating.refresh(yard.platform)
    assert [job.record().why_unranked for job in field] == [None] * 3 and retired[0].record().why_unranked
    assert len(sweep(yard).deactivate()) == 2


@on_sqlite
def test_an_unchecked_judge_keeps_no_artifact_of_a_model_that_has_moved_since(yard, field, vote):
    yard.configure(deciding_votes="judge", retention_days=0)
    vote(CLEAR_ORDER.replace("\n", ",judge,ordered\n"), ",kind,voter")
    assert len(sweep(yard).deactivate()) == 2 and sweep(yard).tear_down() == []
    going_live.settle(yard.act(field[2], "redeploy"))  # which leaves it inactive again
    assert actions(sweep(yard).tear_down()) == {field[2].submission_id: "teardown"}
