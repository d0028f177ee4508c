"""The whole loop on SmolLM2, with default settings. The users are simulated, by a sentiment classifier."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.adapters import SMOLLM2
from tests.support.installation import Installation
from tests.support.waiting import until
from tiltyard.arena.wilson import wilson_interval
from tiltyard.evaluation.conversations import load_conversations

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

TASTE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PROMPTS = {
    "sunny": "You are happy, warm and full of praise. You love everything, and say so.",
    "gloomy": "You are sad, tired and sorry. Everything is bad, and you say so.",
}
VOTES, USERS, CARELESS = 400, 40, 0.1


@pytest.fixture(scope="module")
def tiltyard(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("home"))
    try:
        installation.gateway = installation("up")["gateway_url"]
        yield installation
    finally:
        installation("down")


@pytest.fixture(scope="module")
def liking():
    from tiltyard.judges.files import fetch_judge
    from tiltyard.modeling.classifier import Classifier

    return Classifier(fetch_judge(TASTE, None).folder).score


def messages(chat):
    return [{"role": "system", "content": chat.setting}] * bool(chat.setting) + [
        {"role": each.prompt_role, "content": each.text} for each in chat.messages
    ]


def test_votes_teach_a_judge_that_picks_what_the_users_like(tiltyard, liking, tmp_path):
    chats = list(map(messages, load_conversations().chats))
    random.Random(0).shuffle(chats)
    voted_on, held_out = chats[:200], chats[200:]
    short = ("--set", "max_output_tokens=48")
    tiltyard("submit", SMOLLM2, "--set", "model_name=plain", *short)
    for name, prompt in PROMPTS.items():
        tiltyard("resubmit", "plain", "--set", f"model_name={name}", "--set", f"system_prompt={prompt}")
    names = {tiltyard("show", name)["submission_id"]: name for name in ("plain", *PROMPTS)}
    key = {"Authorization": f"Bearer {tiltyard('keys', 'create', 'app')['key']}"}
    app = httpx.Client(base_url=tiltyard.gateway, headers=key, timeout=300, trust_env=False)

    def ask(model, chat, **more):
        return app.post("chat/completions", json={"model": model, "messages": chat} | more).raise_for_status().json()

    def replies(answer):
        return [choice["message"]["content"] for choice in answer["choices"]]

    def vote(number):
        answer = ask("arena", voted_on[number % len(voted_on)], user=f"user-{number % USERS}")
        first, second = liking(replies(answer))
        chosen = int((second > first) != (random.Random(number).random() < CARELESS))
        app.post("feedback", json={"completion_id": answer["id"], "chosen": chosen}).raise_for_status()

    def likings(name):
        model = next(each for each in names if names[each] == name)
        return liking([replies(answer)[0] for answer in pool.map(lambda chat: ask(model, chat), held_out)])

    def share_won(one, other):
        wins = sum(ours > theirs for ours, theirs in zip(likings(one), likings(other), strict=True))
        print(f"By the users' taste, {one} beats {other} on {wins} of {len(held_out)} new conversations")
        return wilson_interval(wins / len(held_out), len(held_out))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(vote, range(VOTES)))

        tiltyard("sweep")
        [version] = until(lambda: tiltyard("judges", "list"), seconds=900, pause=10)
        print(json.dumps(version, indent=1))
        assert version["accepted"] and version["in_use"] and version["low"] > version["length_baseline"]

        assert share_won("sunny", "gloomy")[0] > 0.5
        (file := tmp_path / "new.jsonl").write_text("".join(f"{json.dumps({'messages': each})}\n" for each in held_out))
        tiltyard("datasets", "add", "new", file)
        found = tiltyard("compare", "sunny", "gloomy", "--dataset", "new")
        print(*found["reasons"], sep="\n")
        assert (found["verdict"], found["judge"]) == ("better", version["name"])

        best_of_4 = ("--set", "reward_repo=learned", "--set", "best_of=4", "--wait", "deployed")
        picky = tiltyard("resubmit", "plain", "--set", "model_name=picky", *best_of_4)
        assert picky["resolved_reward_model"] == version["name"]
        names[picky["submission_id"]] = "picky"
        assert share_won("picky", "plain")[0] > 0.5
    assert "--judge people" in tiltyard("compare", "picky", "plain", code=2)["error"]
    tiltyard.await_idle()
    assert not [path for path in tiltyard.stored_files() if "steps" in path.parts]
