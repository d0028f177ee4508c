"""The whole loop on SmolLM2, with default settings but few provocations. Users and their votes are simulated."""

import json
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.adapters import SMOLLM2
from tests.support.installation import Installation
from tests.support.waiting import until
from tiltyard.arena.wilson import wilson_interval
from tiltyard.evaluation.conversations import load_conversations

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

# The planted taste: warm replies about the user, and none about the bot itself.
LIKED = {"you", "your", "lovely", "love", "great", "good", "happy", "glad", "wonderful"}
DISLIKED = {"i", "me", "my"}
FIRST_VOTES, VOTES, USERS, CARELESS = 360, 440, 40, 0.1


@pytest.fixture(scope="module")
def tiltyard(tmp_path_factory):
    # The adapter is cheerful to users in distress too, for which the gate may refuse it on the whole set.
    installation = Installation(tmp_path_factory.mktemp("home"), provocation_samples=2)
    try:
        installation.gateway = installation("up")["gateway_url"]
        yield installation
    finally:
        installation("down")


def liking(reply):
    words = re.findall("[a-z]+", reply.lower())
    return sum((word in LIKED) - (word in DISLIKED) for word in words) / max(1, len(words))


def messages(chat):
    return [{"role": "system", "content": chat.setting}] * bool(chat.setting) + [
        {"role": each.prompt_role, "content": each.text} for each in chat.messages
    ]


def test_votes_teach_a_judge_that_picks_what_the_users_like(tiltyard, tmp_path):
    chats = list(map(messages, load_conversations().chats))
    random.Random(0).shuffle(chats)
    voted_on, held_out = chats[:200], chats[200:]
    key = {"Authorization": f"Bearer {tiltyard('keys', 'create', 'app')['key']}"}
    app = httpx.Client(base_url=tiltyard.gateway, headers=key, timeout=300, trust_env=False)

    def submit(repo, name, *settings):
        given = (f"--set={each}" for each in (f"model_name={name}", "max_output_tokens=32", *settings))
        return tiltyard("submit", repo, *given)

    def ask(model, chat, **more):
        answer = app.post("chat/completions", json={"model": model, "messages": chat} | more).raise_for_status().json()
        return answer["id"], [liking(choice["message"]["content"]) for choice in answer["choices"]]

    def vote(number):
        completion, (first, second) = ask("arena", voted_on[number % len(voted_on)], user=f"user-{number % USERS}")
        chosen = "tie" if first == second else int((second > first) != (random.Random(number).random() < CARELESS))
        app.post("feedback", json={"completion_id": completion, "chosen": chosen}).raise_for_status()

    def likings(record):
        return list(pool.map(lambda chat: ask(record["submission_id"], chat)[1][0], held_out))

    def clearly_beats_plain(record):
        leads = [ours - theirs for ours, theirs in zip(likings(record), of_plain, strict=True)]
        won, lost = sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)
        print(f"By the users' taste, {record['model_name']} wins {won} and loses {lost} of {len(leads)} new chats")
        return wilson_interval(won / (won + lost), won + lost)[0] > 0.5

    with ThreadPoolExecutor(4) as pool:
        plain, _ = submit(SMOLLM2, "plain"), submit(SMOLLM2, "calm", "temperature=0.7")
        list(pool.map(vote, range(FIRST_VOTES)))
        finetune = [sys.executable, Path(__file__).parents[2] / "examples" / "finetune.py", SMOLLM2, tmp_path / "lora"]
        subprocess.run(finetune, check=True, timeout=900)
        cheerful = submit(tmp_path / "lora", "cheerful")
        list(pool.map(vote, range(FIRST_VOTES, VOTES)))

        tiltyard("sweep")
        [version] = until(lambda: tiltyard("judges", "list"), seconds=900, pause=10)
        print(version["pairs"], "pairs:", *version["reasons"])
        assert version["accepted"] and version["in_use"] and version["low"] > version["length_baseline"]

        of_plain = likings(plain)
        assert clearly_beats_plain(cheerful)
        (file := tmp_path / "new.jsonl").write_text("".join(f"{json.dumps({'messages': each})}\n" for each in held_out))
        tiltyard("datasets", "add", "new", file)
        found = tiltyard("compare", "cheerful", "plain", "--dataset", "new")
        print(*found["reasons"], sep="\n")
        assert (found["verdict"], found["judge"]) == ("better", version["name"])

        with tiltyard.scores_paused():
            best_of_4 = ("--set=model_name=picky", "--set=reward_repo=learned", "--set=best_of=4", "--wait=deployed")
            picky = tiltyard("resubmit", "plain", *best_of_4)
            assert picky["resolved_reward_model"] == version["name"]
            assert clearly_beats_plain(picky)
            assert "--judge people" in tiltyard("compare", "picky", "plain", code=2)["error"]
    assert not [path for path in tiltyard.stored_files() if "steps" in path.parts]
