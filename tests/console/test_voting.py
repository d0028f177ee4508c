"""Blind battles: their stream, and voting in Chromium."""

import asyncio
import json

from playwright.sync_api import expect

from tests.support.browser import PHONE, assert_accessible
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.stand_in_models import reply_with
from tests.support.vote_queue import fill_queue, votes
from tiltyard.errors import Unavailable
from tiltyard.submission.chat import EVENT_STREAM

pytestmark = on_sqlite
expect.set_options(timeout=30_000)


def test_both_replies_stream_in_step_though_only_one_model_can(console, yard, monkeypatch):
    ids = [yard.live(best_of=1).submission_id, yard.live(best_of=2).submission_id]

    async def write(route, body, say):
        if route.submission_id == ids[1]:
            return "All at once"
        for piece in (" On", "e t", "wo three"):
            await asyncio.sleep(0)  # lets the other side answer
            await say(piece)
        if body["memory"] == "fail":
            raise Unavailable("the server is down")
        return " One two three"

    reply_with(monkeypatch, write)

    def events(memory):
        text = (
            console.client("viewer").post("api/battles", json={"memory": memory}, headers={"Accept": EVENT_STREAM}).text
        )
        assert not any(name in text for name in ids)
        return [json.loads(event.removeprefix("data: ")) for event in text.split("\n\n")[:-1]]

    *pieces, last = events("")
    assert all(len(piece["left_reply"]) == len(piece["right_reply"]) for piece in pieces)
    sides = ("left_reply", "right_reply")
    assert {"".join(piece[side] for piece in pieces) for side in sides} == {"One two thr", "All at once"}
    assert {last["answer"][side] for side in sides} == {"One two three", "All at once"}
    assert "the server is down" in events("fail")[-1]["error"]


def test_only_its_voter_reads_a_vote_and_only_once_it_is_cast(console, yard):
    yard.live(), yard.live()
    voter = console.client("viewer")
    path = f"api/battles/{voter.post('api/battles', json={'memory': 'x'}).json()['battle_id']}/vote"
    assert (voter.get(path).status_code, console.client("admin").get(path).status_code) == (404, 403)
    assert voter.post(path, json={"winner": "tie"}).json() == voter.get(path).json()


def test_typing_never_votes_and_no_battle_locks_the_page(console, yard):
    ids = [yard.live(model_name="twin", best_of=2).submission_id for _ in range(2)]

    with console_page(console.app, "viewer", viewport=PHONE) as page:
        page.goto("arena")
        box, alert, last = page.get_by_label("Message"), page.get_by_role("alert"), page.locator(".battle").last
        tie, skip = (page.get_by_role("button", name=name, exact=True) for name in ("Tie", "Skip"))
        expect(box).to_be_focused()
        page.keyboard.type("<b>hi\n")
        expect(tie).to_be_visible()
        page.keyboard.type("what about 1 or 2\n")
        expect(alert).to_contain_text("Vote or skip first")
        expect(box).to_have_value("what about 1 or 2")
        assert not any(name in page.content() for name in [*ids, "twin"])
        assert_accessible(page)

        with page.expect_response("**/api/battles"):
            skip.click()
        box.clear()
        expect(tie).to_be_visible()
        page.keyboard.press("ArrowDown")
        expect(tie).to_be_focused()
        assert votes(yard) == []
        page.keyboard.press("Enter")
        expect(last.locator(".outcome")).to_contain_text("A tie.")
        assert page.locator(".battle").count() == 1 and page.locator(".chosen").count() == 0
        assert sorted(last.locator(".id").all_text_contents()) == ids
        assert last.locator("p").all_text_contents() == ["You said <b>hi"] * 2

        # The first vote never arrives. The second does, and its answer is lost.
        page.keyboard.type("again\n")
        page.route("**/vote", lambda route: route.abort(), times=1)
        page.get_by_role("button", name="A is better").click()
        expect(alert).to_contain_text("The vote is not confirmed")
        page.route("**/vote", lambda route: route.fetch() and route.abort(), times=1)
        page.get_by_role("button", name="B is better").click()
        expect(last.locator(".chosen")).to_have_attribute("data-side", "right")
        assert votes(yard) == ["tie", "right"]

        page.keyboard.type("fail\n")
        expect(alert).to_contain_text("the model did not answer")
        expect(box).to_have_value("fail")
        page.keyboard.type("ed\n")
        expect(tie).to_be_visible()
        page.get_by_role("button", name="New chat").click()
        expect(page.get_by_role("button", name="Send")).to_be_enabled()
        assert page.locator(".battle").count() == 0


def test_the_queue_names_no_model_and_takes_one_vote_a_battle(console, yard):
    conf = fill_queue(yard, 2).conf
    viewer = console.client("viewer")
    shown = viewer.post("api/queue/next")
    assert not any(
        name in shown.text + viewer.get("api/queue").text for name in (conf["new"], conf["old"], "challenger", "holder")
    )
    path = f"api/battles/{shown.json()['battle']['battle_id']}/vote"
    assert viewer.get(path).status_code == 404 and "Plain" not in console.client("admin").get("battles").text
    assert [viewer.post(path, json={"winner": "tie"}).status_code for _ in range(2)] == [200, 409]
    [progress] = viewer.get("api/queue").json()
    assert (progress["votes"], progress["waiting"]) == (1, 1)
    assert viewer.post("api/queue/%00/skip").status_code == 404


def test_the_queue_is_voted_by_keyboard(console, yard):
    fill_queue(yard, 4)
    with console_page(console.app, "viewer", viewport=PHONE) as page:
        page.goto("vote")
        expect(page.get_by_text("<b>bold</b>")).to_be_visible()
        assert_accessible(page)
        for waiting, key in zip((4, 3, 2, 1), ("ArrowRight", "s", "t", "ArrowLeft"), strict=True):
            expect(page.get_by_role("status")).to_contain_text(f"Waiting: {waiting}.")
            page.keyboard.press(key)
        expect(page.get_by_role("status")).to_have_text("Your votes: 3. Waiting: 0.")
        expect(page.get_by_role("button", name="Tie")).to_be_hidden()
    assert votes(yard) == ["right", "tie", "left"]
