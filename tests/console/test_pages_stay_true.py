"""After Back, a lost poll or new votes, the console shows what is true now."""

import csv
import io

from playwright.sync_api import expect

from tests.pipeline.ranking.conftest import vote  # noqa: F401
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.waiting import until
from tiltyard.pipeline import lifecycle

# ruff: noqa: F811

pytestmark = on_sqlite
expect.set_options(timeout=30_000)


def test_back_shows_the_filter_that_chose_the_rows(console, yard):
    first, _ = (yard.live().submission_id for _ in range(2))
    with console_page(console.app) as page:
        page.goto("")
        status, rows = page.get_by_label("Status"), page.locator(".board tbody tr")
        status.select_option("failed")
        expect(page.get_by_text("Nothing matches")).to_be_visible()
        page.go_back()
        expect(rows).to_have_count(2)
        page.evaluate("new Promise((resolve) => setTimeout(resolve))")  # the browser refills fields after the load
        assert status.input_value() == ""

        # Playwright switches off the cache from which a browser brings a page back as it was left.
        yard.live()
        page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
        expect(rows).to_have_count(3)

        page.goto("?experiment=absent")
        expect(page.get_by_label("Experiment")).to_have_value("absent")

        page.goto("battles")
        page.locator("[name=submission]").fill(first)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        page.go_back()
        page.evaluate("new Promise((resolve) => setTimeout(resolve))")
        assert page.locator("[name=submission]").input_value() == ""


def test_back_from_a_revealed_name_goes_on_with_the_chat_and_its_open_battle(console, yard):
    for _ in range(2):
        yard.live(model_name="twin")
    with console_page(console.app, "viewer") as page:
        box, tie = page.get_by_label("Message"), page.get_by_role("button", name="Tie", exact=True)

        def say(text):
            box.fill(text)
            with page.expect_request("**/api/battles") as asked:
                box.press("Enter")
            expect(tie).to_be_visible()
            expect(page.get_by_role("alert")).to_be_hidden()
            return [turn["message"] for turn in asked.value.post_data_json["chat_history"]]

        page.goto("arena")
        say("First")
        page.get_by_role("button", name="B is better").click()
        expect(page.get_by_text("You chose B.")).to_be_visible()
        say("Second")
        before = page.get_by_role("log").inner_text()
        page.get_by_role("link", name="twin").first.click()
        page.wait_for_url("**/submissions/*")
        page.go_back()
        expect(page.get_by_role("log")).to_have_text(before, use_inner_text=True)
        tie.click()
        expect(page.get_by_text("A tie.")).to_be_visible()
        assert say("Third") == ["First", "You said First", "Second", "You said Second", "Third"]

        page.get_by_role("button", name="New chat").click()
        box.clear()
        page.goto("vote")
        assert page.evaluate("sessionStorage.length") == 0


def test_the_csv_counts_new_votes(console, yard, vote):
    first, second = (yard.live().submission_id for _ in range(2))
    client = console.client("viewer")
    client.get("")
    vote(f"{first},{second},left\n" * 3)

    def battles():
        sheet = client.get("leaderboard.csv").content.decode("utf-8-sig")
        return [row["num_battles"] for row in csv.DictReader(io.StringIO(sheet))]

    until(lambda: battles() == ["3", "3"], 30)  # on a busy machine, the fit may outlast one request's wait


def test_lost_polls_do_not_fail_a_teardown(console, yard):
    model = yard.live().submission_id
    with console_page(console.app) as page:
        polls = []
        page.route("**/dag-runs/**", lambda route: polls.append(route))
        page.clock.install()
        page.goto(f"submissions/{model}")
        outcome, stale = page.locator("#outcome"), page.locator("#stale")
        page.get_by_role("button", name="Tear down").click()
        page.get_by_role("button", name="Confirm").click()

        def next_poll():
            until(lambda: polls or page.clock.fast_forward(1000), 30)
            return polls.pop()

        next_poll()  # which is never answered
        for _ in range(12):
            next_poll().abort()
        last = next_poll()
        expect(stale).to_contain_text("may be out of date")
        expect(outcome).to_have_text("Tear down: waiting for its run…")

        lifecycle.act(yard.platform, console.airflow.runs[0])
        last.continue_()
        page.unroute("**/dag-runs/**")
        expect(outcome).to_have_text("Tear down: done.")
        expect(page.locator("#header .badge")).to_have_text("torndown")
        expect(stale).to_be_hidden()
