"""axe-core on the pages of data sets, judges, voting, stopped replies, states and costs, wide and narrow."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.test_judges_page import add  # noqa: F401
from tests.support.browser import assert_accessible_everywhere
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.datasets import add_rows, add_traffic, asking
from tests.support.gateways import move_alias, new_key
from tests.support.guarded_chats import chat, store
from tests.support.scaling_history import observe
from tests.support.vote_queue import fill_queue

# ruff: noqa: F811

pytestmark = on_sqlite
expect.set_options(timeout=30_000)

LONG = "<b>" + "unbroken" * 30


@pytest.fixture
def visit(console):
    """Each page is checked once it shows the given text, which may come after the page itself."""

    def visit(texts):
        with console_page(console.app, "admin") as page:
            for path, text in texts.items():
                page.goto(path)
                expect(page.get_by_text(text).first).to_be_visible()
                assert_accessible_everywhere(page)

    return visit


def test_with_nothing_to_show(yard, visit):
    model = f"submissions/{yard.admitted().submission_id}"
    visit(
        {
            "datasets": "No data sets yet",
            "judges": "No judge has been trained yet",
            "vote": "Nothing waits for your vote",
            f"{model}/stopped": "No stopped replies",
            model: "Per 1,000 chats",
            "aliases": "No aliases yet",
            "keys": "No keys yet",
            "operations": "it would remove nothing",
        }
    )


def test_a_data_set_whose_conversations_are_all_gone(yard, console, visit):
    move_alias(yard, "promote", model := yard.live().submission_id)
    new_key(yard)
    store(yard, [chat(yard, model, "ann", asked="Hello")])
    add_traffic(yard)
    console.client("admin").post("api/forget", json={"user": "ann"}).raise_for_status()
    visit({"datasets/live": "expired"})


def test_with_much_to_show(yard, console, visit, add):
    yard.configure(machine_price_per_hour=1)
    fill_queue(yard, 2)
    observe(yard, job := yard.live(min_replicas=0, max_replicas=3))
    move_alias(yard, "promote", job.submission_id)
    new_key(yard)
    store(yard, [chat(yard, job.submission_id, "ann", how, asked=LONG, said=LONG) for how in ("filtered", "passed")])
    console.client("owner").post("api/models/production/chat", json={"memory": "Hello"}).raise_for_status()
    observe(yard, job, "down", 2, ready_replicas=0, wanted_replicas=3)
    add_rows(yard, "support", [asking(LONG, expect={"contains": LONG}), asking("Where is my order?")])
    add_traffic(yard)
    add(1), add(2), add(3, accepted=False, pairs=1, reasons=["Too few votes."], votes_needed=49)
    model = f"submissions/{job.submission_id}"
    visit(
        {
            "datasets": "From the traffic of production",
            "datasets/support": re.compile("^contains.*unbroken"),
            "judges": "Too few votes.",
            "vote": "Model A",
            f"{model}/stopped": "Stopped for swearing",
            model: "with 1 chat since",
            "aliases": "with 1 chat since",
            "keys": "What they cost",
            "operations": "Why each model stays",
        }
    )
