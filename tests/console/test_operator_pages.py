"""The operations, aliases and keys pages. A run that a page starts is carried out here, by the tasks' own code."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible_everywhere
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.gateways import move_alias
from tiltyard.console.access import RunStatus
from tiltyard.pipeline import lifecycle
from tiltyard.records import aliases, decisions
from tiltyard.records.decisions import SweepDecision
from tiltyard.records.gateway import keys

expect.set_options(timeout=30_000)


@pytest.fixture
def field(yard):
    yard.configure(keep_top=1, retire_min_battles=20)
    return [yard.live(model_name=name).submission_id for name in ("best", "middle", "worst")]


@pytest.fixture
def scheduler(yard, console):
    async def run_status(request, asked):
        [run] = (each for each in console.airflow.runs if each.run_id == asked.run_id)
        lifecycle.act(yard.platform, run)
        return RunStatus(state="success")

    console.airflow.run_status = run_status


def confirm(page, question):
    page.get_by_role("dialog", name=question).get_by_role("button", name="Confirm").click()


@on_sqlite
def test_an_operator_moves_an_alias(yard, console, field, scheduler):
    old, new, other = field

    def alias():
        with yard.platform.db.read() as db:
            found = aliases.find(db)["production"]
        return found.submission_id, found.canary and (found.canary.submission_id, found.canary.share)

    def promote(submission_id, share):
        page.get_by_label("Model", exact=True).select_option(submission_id)
        page.get_by_label("Share of users").fill(share)
        page.get_by_role("button", name="Promote", exact=True).click()

    def carry_out(name, question):
        outcome.evaluate("notice => notice.replaceChildren()")  # an earlier move may have ended in the same words
        confirm(page, question)
        expect(outcome).to_have_text(f"{name} (production): done.")

    def press(name, question):
        page.get_by_role("button", name=name).click()
        carry_out(name, question)

    with console_page(console.app, "admin") as page:
        page.goto("aliases")
        card, outcome = page.get_by_role("region", name="Alias production"), page.locator("#outcome")
        promote(old, "10")
        expect(page.locator(".problem")).to_contain_text("A canary needs a model beside it")
        promote(old, "100")
        page.get_by_role("button", name="Go back").click()
        assert console.airflow.runs == []
        promote(old, "100")
        carry_out("Promote", "Create the alias production?")
        expect(card).to_contain_text(old)

        promote(new, "0.7")
        carry_out("Promote", f"Give 0.7% of the users of production to {new}?")
        expect(card).to_contain_text("Canary · 0.7% of users")
        assert alias() == (old, (new, 0.007))
        card.get_by_text("History").click()
        assert_accessible_everywhere(page)
        press("Promote the canary", f"Point production at {new}?")
        assert alias() == (new, None)
        expect(card.get_by_text("Gave 0.7% of the users to the canary")).to_be_visible()
        press("Roll back", f"Roll production back to {old}?")
        assert alias() == (old, None)

        promote(new, "20")
        carry_out("Promote", "Give 20%")
        page.get_by_role("button", name="End the canary").click()
        moved = {"action": "promote", "submission_id": other, "share": 0.5}
        lifecycle.act(yard.platform, yard.run("lifecycle", moved, "admin"))
        confirm(page, "End the canary of production?")
        expect(outcome).to_contain_text("the alias has moved since you were asked")
        assert alias() == (old, (other, 0.5))
        press("End the canary", "End the canary of production?")
        assert alias() == (old, None)
        press("Remove the alias", "Remove the alias production?")
        expect(page.get_by_role("heading", name="No alias is in use")).to_be_visible()


@on_sqlite
def test_a_move_shows_although_a_later_poll_is_still_unanswered(yard, console, field):
    overtaken = """async () => {
        const { refresh } = await import("./static/live_page.js");
        const afterTheMove = refresh();
        window.fetch = () => new Promise(() => {});
        refresh();
        await afterTheMove;
    }"""
    with console_page(console.app, "admin") as page:
        page.goto("aliases")
        move_alias(yard, "promote", field[0])
        page.evaluate(overtaken)
        assert page.get_by_role("region", name="Alias production").is_visible()


@on_sqlite
def test_an_operator_creates_changes_revokes_and_replaces_a_key(yard, console):
    def valid():
        with yard.platform.db.read() as db:
            return {digest: (key.rate_limit, key.guard, key.models) for digest, key in keys.valid_by_hash(db).items()}

    def created(words):
        page.get_by_label("Name").fill("my-app")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog", name="The key my-app")).to_contain_text(words)
        secret = page.get_by_label("Secret").input_value()
        page.get_by_role("button", name="Done").click()
        expect(page.get_by_label("Secret")).to_have_value("")
        assert secret not in page.content()
        return keys.hash_of(secret)

    with console_page(console.app, "admin") as page:
        page.goto("keys")
        creation, editor = page.get_by_role("form", name="Key creation"), page.get_by_role("dialog", name="Change")
        outcome, listed = page.locator("#outcome"), page.get_by_role("region", name="Keys", exact=True)
        creation.get_by_label("Models").fill("production")
        digest = created("has no guard, and may ask only for production.")
        assert valid() == {digest: (50, False, ["production"])}

        creation.get_by_label("Guard").check()
        page.get_by_label("Name").fill("my-app")
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text("is a key named 'my-app' already")
        expect(creation.get_by_label("Guard")).to_be_checked()
        creation.get_by_label("Guard").uncheck()

        page.get_by_role("button", name="Change my-app").click()
        expect(editor.get_by_label("Models")).to_have_value("production")
        editor.get_by_label("Requests a second").fill("2.5")
        editor.get_by_label("Models").fill("production, arina")
        page.keyboard.press("Enter")
        expect(editor).to_contain_text("did you mean 'arena'?")
        assert_accessible_everywhere(page)
        # Another operator turns the guard on while the dialog shows it off.
        console.client("admin").post("api/keys/my-app/limit", json={"guard": True}).raise_for_status()
        editor.get_by_label("Models").fill("production, arena")
        page.keyboard.press("Enter")
        expect(listed).to_contain_text(re.compile(r"2.5 a second\s+guarded\s+May ask only for production, arena"))
        assert valid() == {digest: (2.5, True, ["production", "arena"])}
        assert_accessible_everywhere(page)

        page.get_by_role("button", name="Revoke my-app").click()
        confirm(page, "Revoke the key my-app?")
        expect(outcome).to_have_text("The key my-app is revoked.")
        assert valid() == {}

        digest = created("is guarded, and may ask only for production, arena.")
        page.get_by_role("button", name="Change my-app").click()
        editor.get_by_label("Guard").uncheck()
        editor.get_by_label("Models").clear()
        page.keyboard.press("Enter")
        expect(outcome).to_contain_text("The key my-app has no guard, and may ask for any model.")
        assert valid() == {digest: (50, False, None)}


@on_sqlite
def test_others_read_without_controls_and_see_no_key(yard, console):
    job = yard.live(model_name="<b>bold</b>")
    yard.act(job, "promote", "admin")
    console.client("admin").post("api/keys", json={"name": "private-app"})
    pages = {name: console.client("owner").get(name).text for name in ("operations", "aliases", "keys")}
    assert not any("<button" in page or "<b>bold" in page or "private-app" in page for page in pages.values())
    assert job.submission_id in pages["operations"] and job.submission_id in pages["aliases"]


def test_past_decisions_are_paged(yard, console):
    name = yard.live().submission_id
    with yard.platform.db.write() as db:
        for night in range(51):
            decisions.add(
                db,
                f"night-{night}",
                SweepDecision(submission_id=name, action="spare", rule="outranked", reason="protected"),
            )
    first, second = (console.client("viewer").get(f"operations?page={page}").text for page in (1, 2))
    assert re.findall(r">night-(\d+)<", first + second) == [str(night) for night in range(50, -1, -1)]
    assert "Older decisions" in first and "Older decisions" not in second
