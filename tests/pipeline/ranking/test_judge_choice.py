"""A chat model with the team's rubric, and the learned judge behind the battle judge's service."""

from itertools import permutations

import httpx
import pytest
from fastapi.testclient import TestClient

from tests.support.databases import on_sqlite
from tests.support.learned import add_version
from tests.support.provider import whole
from tiltyard.admin.doctor import probes_for
from tiltyard.errors import InputError, TiltyardError
from tiltyard.judges.battle.reward import RewardJudge
from tiltyard.judges.service import HeldClassifier, create_app
from tiltyard.pipeline.ranking.judge import judge_for, load_battle_judge
from tiltyard.submission.messages import Conversation

pytestmark = on_sqlite

CHAT, RUBRIC = Conversation.asking("How are you?"), "Prefer the reply that {rhymes}."


def chosen(yard, asked=None):
    with yard.platform.db.read() as db:
        return judge_for(db, yard.platform.settings, asked)


def test_a_rubric_is_sent_and_makes_another_judge_which_a_run_keeps_to(yard, provider):
    provider.rule = lambda body: whole(content="A")
    names = {}
    for rubric in ("", RUBRIC, "Prefer the kinder reply."):
        yard.configure(battle_rubric=rubric)
        judge = load_battle_judge(yard.platform, names.setdefault(rubric, chosen(yard, "acme:chat-1")))
        assert (judge.name, judge.prefer(CHAT, "Fine", "Divine")) == (names[rubric], "tie")
        body = provider.seen[-1]
        assert body["model"] == "chat-1" and (rubric or "Length is no merit") in body["messages"][0]["content"]
    assert len(set(names.values())) == 3
    for then, since in permutations(names, 2):
        yard.configure(battle_rubric=since)
        with pytest.raises(InputError, match="battle_rubric has changed"):
            load_battle_judge(yard.platform, names[then])


def test_a_rubric_is_refused_for_a_reward_model_and_leaves_a_learned_judge_alone(yard, tiny_model, tiny_reward):
    yard.configure(battle_rubric=RUBRIC, battle_judge=str(tiny_reward))
    with pytest.raises(InputError, match="battle_rubric is for a chat model"):
        load_battle_judge(yard.platform)
    version = add_version(yard.platform, tiny_model, 1)
    for setting in ("learned", version):
        yard.configure(battle_judge=setting)
        assert load_battle_judge(yard.platform).name == version


def test_a_worker_without_torch_has_each_learned_version_judge_in_the_service(
    yard, tiny_model, tiny_reward, monkeypatch
):
    def doctor():
        return probes_for(yard.platform)["battle judge"](yard.platform)

    def verdicts(name):
        judge = load_battle_judge(yard.platform, name)
        return [judge.prefer(CHAT, *pair) for pair in permutations(["I am fine.", "dog", "The quick fox", "Hello"], 2)]

    first, second = (add_version(yard.platform, tiny_model, number) for number in (1, 2))
    in_task = {name: verdicts(name) for name in (first, second)}
    assert in_task[first] != in_task[second]

    service = TestClient(create_app(HeldClassifier(str(tiny_reward), RewardJudge, None)))
    monkeypatch.setattr(httpx, "request", lambda method, url, json, **_: service.request(method, url, json=json))
    monkeypatch.setattr("tiltyard.pipeline.ranking.judge.learned_judge", None)
    yard.configure(battle_judge="learned", battle_judge_url="http://127.0.0.1")
    assert {name: verdicts(name) for name in in_task} == in_task
    assert doctor() == f"{second} is ready"
    yard.platform.store.delete("judges")
    with pytest.raises(TiltyardError, match="cannot be read"):
        doctor()
