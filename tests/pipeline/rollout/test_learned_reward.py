"""`reward_repo: learned`, from admission to a server's answer."""

import shutil

import pytest
from fastapi.testclient import TestClient

from tests.support import tiny_models
from tests.support.databases import on_sqlite
from tests.support.learned import add_version
from tiltyard.admin.backup import back_up
from tiltyard.api_client.folders import locate_repos
from tiltyard.errors import InputError
from tiltyard.judges.learned.scorer import LearnedJudge
from tiltyard.judges.learned.stored import read_head
from tiltyard.pipeline.deployments.specs import variant_of
from tiltyard.pipeline.ranking import judge
from tiltyard.pipeline.rollout.admit import check_request
from tiltyard.pipeline.rollout.forecast import forecast
from tiltyard.pipeline.rollout.quantize import Quantize
from tiltyard.quantizer.build import work
from tiltyard.server.http.app import create_app
from tiltyard.server.metrics import Metrics
from tiltyard.server.roster import Roster
from tiltyard.submission.messages import Conversation
from tiltyard.submission.request import parse_request
from tiltyard.submission.search_space import variants_of
from tiltyard.submission.votes.judge_names import learned_artifact


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """An encoder, which could be admitted neither as a model nor as a reward model."""
    return tiny_models.encoder(tmp_path_factory.mktemp("bases") / "encoder")


@pytest.fixture
def train(yard, base):
    return lambda number, folder=base, **report: add_version(yard.platform, folder, number, **report)


def problems(yard, **conf):
    return check_request(yard.platform, parse_request({"model_repo": str(yard.model)} | conf), "owner").problems


@on_sqlite
def test_two_versions_share_a_server_and_each_ranks_by_its_own_head(yard, base, train, tmp_path):
    conf = {"reward_repo": "learned", "quantization": "none", "max_output_tokens": 6, "best_of": 4}
    names = [train(1)]
    first = yard.admitted(**conf)
    assert yard.place(first)
    step, record = Quantize(first), first.record()
    work(step.begin(record, record.internal.plan), yard.platform.store)
    assert not step.prepare()
    yard.deploy(first)
    yard.go_live(first)
    names.append(train(2))
    second = yard.admitted(**conf)
    assert yard.place(second) and not Quantize(second).prepare()
    yard.deploy(second)
    assert [job.record().resolved_reward_model for job in (first, second)] == names

    [spec], metrics = yard.platform.servers.specs.values(), Metrics()
    with TestClient(create_app(metrics, roster := Roster(spec, tmp_path, metrics))) as client:
        client.portal.call(roster.prove)
        assert roster.served.keys() == {first.submission_id, second.submission_id}
        for job, name in zip((first, second), names, strict=True):
            body = {"messages": [{"role": "user", "content": "Hello"}], "n": 4, "seed": 0, "include_inputs": True}
            answer = client.post(f"/variants/{job.submission_id}/v1/chat/completions", json=body).json()
            replies = [choice["message"]["content"] for choice in answer["choices"]]
            scorer = LearnedJudge(name, read_head(yard.platform.store, name), base)
            expected = scorer.rewards(Conversation.asking("Hello"), replies)
            assert [choice["reward"] for choice in answer["choices"]] == pytest.approx(expected, rel=1e-2)
            assert expected == sorted(expected, reverse=True) and len(set(replies)) > 1
            assert answer["reward_input"] == ""


@on_sqlite
def test_a_submission_keeps_its_version_and_a_resubmission_is_told_of_a_new_one(yard, train):
    first, job = train(1), yard.live(reward_repo="learned")
    second, record = train(2), job.record()
    assert (record.best_of, record.reward_repo, record.resolved_reward_model) == (8, "learned", first)
    assert f"its reward would be {second}" in forecast(yard.platform, record.asked, "owner", record).warnings[-1]
    assert yard.live(reward_repo=first).record().resolved_reward_model == first

    members = [job.submission_id, yard.live(reward_repo="learned").submission_id]
    with pytest.raises(InputError, match="must share one reward model"):
        yard.live(submission_type="reward_blend", submissions=members)


@on_sqlite
def test_a_redeploy_and_a_backup_keep_the_version_and_its_base_and_a_teardown_leaves_nothing(yard, train, tmp_path):
    first, job = train(1), yard.live(reward_repo="learned")
    yard.act(job, "deactivate")
    train(2)
    redeploy = yard.act(job, "redeploy")
    assert yard.place(redeploy)
    yard.deploy(redeploy)
    record = yard.go_live(redeploy).record()
    assert variant_of(record).learned_reward == first
    saved = back_up(yard.platform, tmp_path / "saved").artifacts
    assert {record.internal.plan.reward_artifact, learned_artifact(first)} <= set(saved)
    yard.act(job, "deactivate")
    yard.act(job, "teardown")
    assert yard.holdings() == (0, 0, 0)


@on_sqlite
def test_no_version_judges_what_its_lineage_picked(yard, train):
    first = train(1)
    picky, single = yard.live(reward_repo="learned"), yard.live(reward_repo="learned", best_of=1)
    for name in (first, train(2)):
        with yard.platform.db.read() as db:
            assert judge.picked_by(db, name) == {picky.submission_id}
            judge.require_fair_judge(db, name, single.record())
            with pytest.raises(InputError, match="--judge people"):
                judge.require_fair_judge(db, name, picky.record())
    yard.configure(battle_judge="learned", deciding_votes="judge")
    assert "its reward model is the battle judge" in problems(yard, reward_repo=first)[0]


@pytest.mark.parametrize(
    "setting", [{"default_reward_repo": "learned"}, {"request_defaults": {"reward_repo": "learned"}}]
)
@on_sqlite
def test_it_can_be_the_default_and_its_base_may_lie_outside_the_roots(yard, train, setting):
    yard.configure(folder_roots=[str(yard.model)], **setting)
    assert "`tiltyard judges train`" in problems(yard)[0]
    name = train(1)
    assert problems(yard, reward_repo="learned") == []
    assert yard.admitted().record().resolved_reward_model == name


@on_sqlite
def test_what_it_cannot_do_is_refused(yard, base, train, tmp_path):
    folder = shutil.copytree(base, tmp_path / "base")
    train(1, folder)
    for reward, cause in ((train(2, accepted=False), "was not accepted"), ("learned@12", "`tiltyard judges list`")):
        assert cause in problems(yard, reward_repo=reward)[0]
    for conf in ({"reward_formatter": "chatml"}, {"reward_formatter": "pygmalion"}, {"reward_chat_template": False}):
        assert "would have no effect" in problems(yard, reward_repo="learned", **conf)[0]
    with pytest.raises(InputError, match="would have no effect"):
        variants_of(yard.live(reward_repo="learned").record(), {"reward_formatter": ["chatml"]})
    (folder / "config.json").write_text((folder / "config.json").read_text() + "\n")
    assert "has changed since it was trained" in problems(yard, reward_repo="learned")[0]


@on_sqlite
def test_a_classifier_that_is_also_the_base_gets_a_server_of_its_own(yard, train, tiny_reward):
    train(1, tiny_reward)
    one, other = (yard.live(reward_repo=reward).record() for reward in ("learned", str(tiny_reward)))
    assert one.deployment_id != other.deployment_id


def test_a_folder_of_that_name_is_not_taken_for_it(tmp_path, monkeypatch):
    (tmp_path / "learned").mkdir()
    monkeypatch.chdir(tmp_path)
    located = [locate_repos({"reward_repo": name})["reward_repo"] for name in ("learned", "./learned")]
    assert located == ["learned", str(tmp_path / "learned")]
