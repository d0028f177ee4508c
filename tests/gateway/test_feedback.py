"""Votes and thumbs from an app, and what is kept of its users."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support import guarded_chats
from tests.support.databases import on_sqlite
from tests.support.gateways import HELLO, all_rows, move_alias, new_key
from tests.support.waiting import until
from tiltyard.arena.wilson import wilson_interval
from tiltyard.gateway.engagement import engagement
from tiltyard.pipeline import app_users
from tiltyard.pipeline.alias_reports import alias_reports
from tiltyard.pipeline.app_users import AppUser
from tiltyard.pipeline.learning.exports import training_rows, whole_battles
from tiltyard.pipeline.ranking.battles import set_votes_aside
from tiltyard.pipeline.ranking.rating import current_fit
from tiltyard.records import submissions, traffic
from tiltyard.records.gateway import completions, erasure, keys
from tiltyard.records.set_aside import Whose
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle

SECRET = {"user": "zebedee", "messages": [{"role": "user", "content": "zebedee's secret"}]}


def test_a_battle_is_blind_and_takes_one_vote_from_its_key_on_any_replica(yard, start_gateway, models):
    first, second = start_gateway(), start_gateway()
    battle = first.chat("arena", user="ann")
    replies = [choice["message"]["content"] for choice in battle.json()["choices"]]
    assert sorted(replies) == ["I am a", "I am b"] and battle.json()["model"] == "arena"
    assert not any(model in battle.text + str(battle.headers) for model in models)

    vote = {"completion_id": battle.json()["id"], "chosen": 0}
    stranger = {"Authorization": f"Bearer {new_key(yard, 'other')}"}
    assert second.client.post("/feedback", json=vote, headers=stranger).status_code == 404
    assert second.feedback(battle, thumbs_up=True).status_code == 400
    assert sorted(second.feedback(battle, chosen=1, thumbs_up=True).json()["models"]) == models
    assert [gateway.feedback(battle, chosen=0).status_code for gateway in (first, second)] == [409, 409]
    assert second.feedback(first.chat(models[0]), chosen=0).status_code == 400

    [stored] = whole_battles(yard.platform, for_operator=True)
    [pair], [thumb] = (training_rows(yard.platform, form, for_operator=True) for form in ("dpo", "kto"))
    assert (stored["voter"], stored["winner"], pair["chosen"][0]["content"]) == ("app/ann", "right", replies[1])
    assert (thumb["completion"], thumb["model"], thumb["label"]) == (pair["chosen"], stored["right"], True)
    with yard.platform.db.read() as db:
        assert submissions.get(db, stored["right"]).thumbs_up == 1 and not list(traffic.thumbs_of(db, stored["right"]))
    [public] = whole_battles(yard.platform, for_operator=False)
    assert (public["voter"], public["conversation"], public["left_reply"]) == ("app", None, None)
    assert "ann" not in json.dumps(public)


def test_a_retry_is_a_pair_whether_or_not_it_is_streamed(yard, gateway, models):
    first = gateway.chat(models[0], user="ann").json()["id"]
    gateway.chat(models[1], user="ann", stream=True, metadata={"retry_of": first}).raise_for_status()
    [pair] = until(lambda: list(training_rows(yard.platform, for_operator=True)))
    assert (pair["prompt"], pair["source"], pair["chosen_model"]) == (HELLO, "retry", models[1])
    assert [pair[side][0]["content"] for side in ("chosen", "rejected")] == ["I am b", "I am a"]


def test_a_users_or_a_keys_votes_can_be_set_aside_also_once_forgotten(yard, gateway, models):
    for user in ("ann", "ann", "ben"):
        gateway.feedback(gateway.chat("arena", user=user), chosen=0).raise_for_status()

    def battles_without(**whose):
        set_votes_aside(yard.platform, Whose(**whose), "admin")
        app_users.forget(yard.platform, AppUser(user="ann"))
        return [rating.num_battles for rating in current_fit(yard.platform).shown.values()]

    assert (battles_without(voter="app/ann"), battles_without(key="app")) == ([1, 1], [])


def test_thumbs_retries_and_lengths_are_counted_for_each_side(yard, gateway, models):
    move_alias(yard, "promote", "a")
    move_alias(yard, "promote", "b", share=0.5)
    gateway.catch_up()
    users = dict.fromkeys(models, 0)
    for user in range(12):

        def chat(user=user, **metadata):
            return gateway.chat("production", user=f"user {user}", metadata={"conversation_id": "1"} | metadata)

        reply = chat()
        users[side := reply.json()["model"]] += 1
        reply = chat() if side == models[0] else chat(retry_of=reply.json()["id"])
        assert reply.json()["model"] == side
        for is_up in (False, side == models[0]):
            gateway.feedback(reply, thumbs_up=is_up).raise_for_status()
    assert gateway.chat("production", metadata={"retry_of": "another"}).status_code == 400

    [report] = alias_reports(yard.platform)
    main, canary = report.sides["main"], report.sides["canary"]
    assert [main.thumbs_up.samples, canary.thumbs_up.samples] == list(users.values())
    assert (main.thumbs_up.value, main.retries.value, main.conversation_length.value) == (1, 0, 2)
    assert (canary.thumbs_up.value, canary.retries.value, canary.conversation_length.value) == (0, 0.5, 1)
    assert 0 < canary.retries.low < 0.5 < canary.retries.high < 1 and main.errors.value == 0


@on_sqlite
def test_the_safe_text_takes_feedback_which_is_not_the_models(yard, gateway, models):
    for guard, is_good in (("filtered", True), ("replaced", False)):
        answer = replace(guarded_chats.chat(yard, models[0], "ann", guard), completion_id=completions.new_id("app"))
        guarded_chats.store(yard, [answer])
        given = {"completion_id": answer.completion_id, "thumbs_up": is_good, "appropriate": is_good}
        gateway.client.post("/feedback", json=given).raise_for_status()
    with yard.platform.db.read() as db:
        record, found = submissions.get(db, models[0]), engagement(db, models[0])
        assert [row["thumbs_up"] for row in completions.export(db)] == [True, False]
        assert keys.get(db, "app").errors == 0
    assert (record.thumbs_up, record.thumbs_down, record.propriety_score) == (0, 1, 0)
    assert [(each.value, each.samples) for each in (found.thumbs_up, found.appropriate)] == [(0, 1)] * 2


def test_forget_blanks_one_users_texts_and_name_and_keeps_the_vote(yard, gateway, models):
    gateway.feedback(gateway.chat("arena", **SECRET), chosen=0, text="zebedee's comment").raise_for_status()
    gateway.chat(models[0], user="ann")
    reply = gateway.chat(models[0], metadata={"conversation_id": "zebedee's", "user_name": "zebedee"}, **SECRET)
    gateway.feedback(reply, thumbs_up=True, text="zebedee's comment").raise_for_status()
    assert all_rows(yard.platform).count("zebedee's comment") == 2

    assert app_users.forget(yard.platform, AppUser(user="zebedee")) == 2
    gateway.feedback(reply, text="zebedee again").raise_for_status()
    assert "zebedee" not in all_rows(yard.platform) and '"ann"' in all_rows(yard.platform)
    assert not any(b"zebedee" in path.read_bytes() for path in yard.platform.settings.home.glob("records.db*"))
    [vote] = whole_battles(yard.platform, for_operator=True)
    assert vote["winner"] == "left" and vote["voter"].startswith("app/forgotten-")


def test_forget_covers_what_is_not_yet_written_and_a_batch_counts_once(yard, models):
    new_key(yard)
    voter = erasure.voter(yard.platform.installation, "app", "zebedee")
    battle = Battle(
        battle_id="1", left=models[0], right=models[1], key_name="app", user="zebedee", left_reply="zebedee"
    )
    unwritten = completions.Completion("1", now(), "app", voter, None, None, {"user": "zebedee"}, battle=battle)
    app_users.forget(yard.platform, AppUser(user="zebedee"))
    later = replace(unwritten, completion_id="2", timestamp=now(), texts={"user": "back again"}, battle=None)
    for _ in range(2):
        with yard.platform.db.append() as db:
            completions.add(db, [unwritten, later])
    assert "zebedee" not in all_rows(yard.platform) and "back again" in all_rows(yard.platform)
    with yard.platform.db.read() as db:
        assert keys.get(db, "app").requests == 2


@pytest.mark.parametrize("days", [0, 30])
def test_texts_are_kept_as_long_as_the_setting_says(yard, start_gateway, models, monkeypatch, days):
    yard.configure(gateway_text_days=days)
    gateway = start_gateway(gateway_text_days=days)
    gateway.chat(models[0], **SECRET)
    gateway.feedback(gateway.chat("arena", **SECRET), chosen="tie", text="zebedee").raise_for_status()
    assert ("zebedee" in all_rows(yard.platform)) == bool(days)
    for later, is_kept in ((29, bool(days)), (31, False)):
        monkeypatch.setattr(app_users, "now", lambda later=later: now() + timedelta(days=later))
        app_users.expire_texts(yard.platform)
        assert ("zebedee" in all_rows(yard.platform)) == is_kept
    assert [vote["winner"] for vote in whole_battles(yard.platform, for_operator=True)] == ["tie"]


@pytest.mark.parametrize(("users", "independent"), [(["ann", "ben", "cy", "di"], 4), ([None] * 4, 200)])
def test_an_interval_counts_one_users_like_thumbs_as_one(yard, users, independent):
    model = yard.live().submission_id
    new_key(yard)
    with yard.platform.db.append() as db:
        for place, user in enumerate(users):
            voter, names = erasure.voter(yard.platform.installation, "app", user), [f"{place}-{n}" for n in range(50)]
            fields = now(), "app", voter, None, None, None, "answered", model
            completions.add(db, [completions.Completion(name, *fields) for name in names])
            for name in names:
                completions.note_feedback(db, completions.get(db, name, "app"), {"thumbs_up": place > 0}, None)
        found = engagement(db, model).thumbs_up
    assert (found.value, found.samples) == (0.75, 200)
    assert (found.low, found.high) == pytest.approx(wilson_interval(0.75, independent))
