"""The share of replies that the guard stopped, and their texts."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.datasets import add_traffic
from tests.support.gateways import all_rows, move_alias, new_key
from tests.support.guarded_chats import chat, store
from tiltyard.arena.wilson import wilson_interval
from tiltyard.pipeline import app_users
from tiltyard.submission.runs import now


@pytest.fixture
def models(yard):
    """The model of `production`, and its canary."""
    main, canary = (yard.live().submission_id for _ in range(2))
    new_key(yard)
    move_alias(yard, "promote", main)
    move_alias(yard, "promote", canary, share=0.1)
    return main, canary


def in_the_arena(left, right):
    texts = left.texts | {"stopped": left.texts["stopped"] + right.texts["stopped"]}
    return replace(left, submission_id=None, alias=None, attempts=left.attempts + right.attempts, texts=texts)


def stopped(client, **filters):
    lines = client.get("api/completions", params={"stopped": True} | filters).raise_for_status().text.splitlines()
    return [[reply["text"] for reply in json.loads(line).get("stopped", [])] for line in lines]


def test_each_model_and_side_has_its_share_of_the_checked_replies(console, yard, models):
    main, canary = models
    guards = {"ann": "filtered", "ben": "replaced", "cy": "passed", "di": "passed", "ed": None}
    store(yard, [chat(yard, canary, user, guard) for user, guard in guards.items() for _ in range(10)])
    store(yard, [chat(yard, canary, "flo", "filtered", alias=None), chat(yard, main, "gus", None)])
    viewer = console.client("viewer")
    sides, whole = viewer.get("api/aliases").json()[0]["sides"], viewer.get(f"api/engagement/{canary}").json()
    low, high = wilson_interval(0.5, 4)
    assert sides["canary"]["stopped"] == {"value": 0.5, "low": low, "high": high, "samples": 40}
    assert sides["main"]["stopped"] == {"value": None, "low": None, "high": None, "samples": 0}
    assert (sides["canary"]["filtered"], whole["filtered"], whole["stopped"]["samples"]) == (10, 11, 41)
    assert (whole["completions"], whole["errors"]["value"]) == (51, 0)
    assert "50.0% (15.0% to 85.0%) of 40" in viewer.get("aliases").text
    assert "of 41 checked replies, and 11 ended in the safe text" in viewer.get(f"submissions/{canary}").text
    assert "checked replies" not in viewer.get(f"submissions/{main}").text


def test_operators_read_the_texts_of_a_model_a_side_and_the_arena(console, yard, models):
    main, canary = models
    chats = [
        chat(yard, canary, "ann", "replaced", asked="Why?", said="<one>"),
        chat(yard, canary, "ann", "passed", asked="How?"),
        chat(yard, canary, "ben", "filtered", asked="Who?", said="<two>", alias=None),
        in_the_arena(*(chat(yard, name, "cy", "filtered", asked="When?", said=f"<{name}>") for name in models)),
    ]
    store(yard, chats)
    admin, both = console.client("admin"), [f"<{main}>", f"<{canary}>"]
    assert stopped(admin) == stopped(admin, submission_id=canary) == [["<one>"], ["<two>"], both]
    assert (stopped(admin, submission_id=main), stopped(admin, alias="production")) == ([both], [["<one>"]])
    assert len(stopped(admin, alias="production", stopped=False)) == 2

    page = admin.get(f"submissions/{canary}/stopped").text
    assert page.index(f"&lt;{canary}") < page.index("&lt;two") < page.index("Why?") < page.index("&lt;one")
    assert not any(text in page for text in (f"&lt;{main}", "How?", "Earlier"))
    owner = console.client("owner")
    for path in ("api/completions?stopped=true", f"submissions/{canary}/stopped"):
        assert owner.get(path).status_code == 403
    assert not any("/stopped" in owner.get(path).text for path in ("aliases", f"submissions/{canary}"))
    for path in ("api/completions", f"submissions/{canary}/stopped"):
        assert "did you mean" in admin.get(path, params={"alias": "prodution"}).text


@on_sqlite
def test_the_texts_expire_and_are_forgotten_and_stay_counted(console, yard, models, monkeypatch):
    admin, model = console.client("admin"), models[0]
    store(yard, [chat(yard, model, user, "filtered", asked="Hi", said=f"{user}'s") for user in ("zebedee", "yolanda")])
    admin.post("api/forget", json={"user": "zebedee"}).raise_for_status()
    assert stopped(admin) == [[], ["yolanda's"]] and "zebedee" not in all_rows(yard.platform)
    monkeypatch.setattr(app_users, "now", lambda: now() + timedelta(days=31))
    app_users.expire_texts(yard.platform)
    assert "yolanda" not in all_rows(yard.platform)
    assert admin.get(f"submissions/{model}/stopped").text.count("Its texts have expired") == 2
    assert admin.get(f"api/engagement/{model}").json()["filtered"] == 2


@on_sqlite
def test_a_data_set_takes_neither_the_safe_text_nor_a_stopped_reply(yard, models):
    store(yard, [chat(yard, models[0], "ann", guard, asked=guard) for guard in ("filtered", "replaced")])
    [row] = add_traffic(yard).chats
    assert [each.content for each in row.messages] == ["Earlier", "replaced"]


@on_sqlite
def test_the_texts_are_hidden_until_asked_for_and_stay_text(console, yard, models):
    said = "<img src=x onerror=alert(1)> darn"
    store(yard, [chat(yard, models[1], "ann", "filtered", asked="<b>Say it</b>", said=said)])
    store(yard, [chat(yard, models[1], "ann", "filtered", asked="Hi", alias=None)])
    with console_page(console.app, "admin") as page:
        for path, chats in ((f"submissions/{models[1]}", 2), ("aliases", 1)):
            page.goto(path)
            assert "darn" not in page.content()
            page.get_by_role("link", name="Read its stopped replies").click()
            expect(page.locator(".past")).to_have_count(chats)
        turns = ["<b>Say it</b>", f"Stopped for swearing, self harm{said}"]
        expect(page.locator(".turn")).to_contain_text(turns)
        assert_accessible(page)
