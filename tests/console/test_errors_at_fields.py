"""A mistake is shown once, at its field and in its label's words, before any run. In Chromium."""

import re

from playwright.sync_api import expect

from tests.support.browser import PHONE, assert_accessible
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.gateways import move_alias
from tiltyard.pipeline import lifecycle

pytestmark = on_sqlite
expect.set_options(timeout=30_000)


def expect_problem(field, words):
    expect(field).to_have_accessible_description(words)
    expect(field).to_have_attribute("aria-invalid", "true")


def assert_accessible_at_both_widths(page):
    for scheme, size in (("dark", PHONE), ("light", {"width": 1280, "height": 900})):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        assert_accessible(page)


def test_every_mistake_in_a_submission(console, yard):
    with console_page(console.app) as page:
        page.goto("submit")
        repo, top_p, labels = page.get_by_label("Repo").first, page.get_by_label("top_p"), page.get_by_label("Labels")
        submit = page.get_by_role("button", name="Submit", exact=True)
        top_p.fill("0,5")
        labels.fill("run=4")
        page.locator("[name=min_replicas]").fill("3")
        page.locator("[name=max_replicas]").fill("2")
        submit.click()
        expect_problem(repo, "Repo is required.")
        expect(repo).to_be_focused()

        repo.fill(str(yard.model))
        with page.expect_response("**/models/submit"):
            submit.click()
        expect(labels).to_be_focused()
        with page.expect_response("**/forecast"):
            page.get_by_role("button", name="Check the repo first").click()
        expect(page.locator("#forecast")).to_contain_text("Not checked")
        expect(page.locator("#preview")).to_contain_text("no preview until")
        expect_problem(top_p, "top_p should be a number, not '0,5'.")
        expect_problem(labels, re.compile("^Labels must be JSON"))
        expect_problem(page.locator("[name=min_replicas]"), "min_replicas is 3, which is above max_replicas, 2.")
        assert page.locator("main").inner_text().count("'0,5'") == 1
        assert_accessible_at_both_widths(page)

        top_p.fill("0.5")
        page.locator("[name=max_replicas]").fill("3")
        expect(page.locator("[aria-invalid]")).to_have_count(1)
    assert console.airflow.runs == []


def test_a_refused_ab_test(console, yard):
    held, rival, free, other = (yard.live().submission_id for _ in range(4))
    earlier = {"action": "protect", "submission_id": held, "rivals": [rival], "test": "first", "battles": 5}
    lifecycle.act(yard.platform, yard.run("lifecycle", earlier))
    with console_page(console.app) as page:
        page.goto("experiments")
        name, battles, until = (page.locator(f"[name={each}]") for each in ("test", "battles", "until"))
        members, start = page.get_by_role("group", name="Models for"), page.get_by_role("button", name="Start the test")
        battles.clear()
        battles.press_sequentially("2,5")
        until.press_sequentially("03")
        start.click()
        expect_problem(name, "Test's name is required.")
        expect_problem(battles, "Battles to end after should be a number such as 25, not '2,5'.")
        expect_problem(until, "Time to end at (UTC) is only partly filled in.")

        name.fill("first")
        battles.fill("20")
        until.fill("2020-01-01T00:00")
        page.get_by_label(held).check()
        page.get_by_label(free).check()
        start.click()
        expect_problem(name, "There is an A/B test named 'first' already.")
        expect_problem(until, "Time to end at (UTC), 2020-01-01 00:00 UTC, has passed.")
        expect_problem(members, f"{held} is held by the A/B test 'first'; stop the test first.")
        expect(page.locator("#outcome")).to_be_hidden()
        assert_accessible_at_both_widths(page)

        page.get_by_label(held).uncheck()
        page.get_by_label(other).check()
        battles.clear()
        until.clear()
        start.click()
        expect_problem(
            battles, "An A/B test needs an end: give “Battles to end after”, “Time to end at (UTC)” or both."
        )
        until.fill("2999-01-01T00:00")
        expect(page.locator("[aria-invalid]")).to_have_count(0)
    assert console.airflow.runs == []


def test_a_refused_promotion_is_never_put_up_for_confirmation(console, yard):
    old, new = (yard.live().submission_id for _ in range(2))
    move_alias(yard, "promote", old)
    with console_page(console.app, "admin") as page:
        page.goto("aliases")
        form = page.get_by_role("form", name="Promotion")
        alias, share, gate = (form.locator(f"[name={name}]") for name in ("alias", "share", "if_compared"))

        def promote(name, percent):
            for field, text in ((alias, name), (share, percent)):
                field.clear()
                page.keyboard.insert_text(text)
            form.get_by_role("button", name="Promote").click()

        promote("beta", "0,5")
        expect_problem(form.locator("select"), "Model is required.")
        expect_problem(share, "Share of users, in % should be a number such as 2.5, not '0,5'.")
        form.locator("select").select_option(new)
        promote("a" * 64, "100")
        expect_problem(alias, re.compile("^Alias must start with a letter or digit, and have at most 63"))
        expect(alias).to_have_value("a" * 64)
        assert_accessible_at_both_widths(page)
        promote("beta", "10")
        expect_problem(share, re.compile("^A canary needs a model beside it"))
        gate.check()
        promote("production", "100")
        expect_problem(gate, re.compile("compar"))
        expect(page.get_by_role("dialog")).to_be_hidden()
        expect(page.locator("#outcome")).to_be_hidden()
    assert console.airflow.runs == []


def test_a_refused_data_set(console, yard):
    move_alias(yard, "promote", yard.live().submission_id)
    with console_page(console.app, "admin") as page:
        page.goto("datasets")
        upload, sample = (page.get_by_role("form", name=name) for name in ("From a file", "From traffic"))
        name, file = upload.locator("[name=name]"), upload.locator("[name=file]")

        def add(content):
            file.set_input_files({"name": "faq.jsonl", "mimeType": "text/plain", "buffer": content.encode()})
            upload.get_by_role("button", name="Add file").click()

        def conversation(text):
            return f'{{"messages": [{{"role": "user", "content": "{text}"}}]}}\n'

        name.fill("faq")
        add("{broken")
        expect_problem(file, re.compile("line 1"))
        add(conversation("Hello"))
        expect(page.locator("#outcome")).to_contain_text("Added faq")
        name.fill("faq")
        add(conversation("Hello") + conversation("Goodbye"))
        expect_problem(name, re.compile("choose another name, or use “Replace a set that has this name”"))

        sample.locator("[name=name]").fill("last week")
        sample.get_by_label("Conversations").fill("5001")
        sample.get_by_role("button", name="Sample traffic").click()
        expect_problem(sample.locator("[name=name]"), re.compile("^Name must start with a letter"))
        expect_problem(sample.get_by_label("Conversations"), "Conversations should be at most 5000, not 5001.")
        assert_accessible_at_both_widths(page)

        upload.get_by_role("checkbox").check()
        upload.get_by_role("button", name="Add file").click()
        expect(page.locator("#outcome")).to_contain_text("Added faq. Conversations: 2")


def test_a_refused_key_and_no_secret_in_a_draft(console, yard):
    with console_page(console.app, "admin") as page:
        page.goto("keys")
        form = page.get_by_role("form", name="Key creation")
        name, models = form.locator("[name=name]"), form.locator("[name=models]")
        name.fill("my app")
        models.fill("arena,")
        page.keyboard.press("Enter")
        expect_problem(name, re.compile("^Name must start with a letter"))
        expect_problem(models, re.compile("^Models: a name is blank.* The aliases and submission ids"))
        assert_accessible_at_both_widths(page)
        name.fill("my-app")
        models.fill("arena")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Secret")).not_to_have_value("")
        page.goto("judges")
        assert page.evaluate("sessionStorage.length") == 0


def test_a_refused_persona_opens_its_section_and_keeps_the_message(console, yard):
    yard.live(), yard.live()
    with console_page(console.app) as page:
        page.goto("arena")
        section, name = page.get_by_text("Character and scene"), page.locator("[name=bot_name]")
        section.click()
        name.fill("x" * 1000)
        section.click()
        page.get_by_label("Message").fill("Hello")
        page.keyboard.press("Enter")
        expect_problem(name, re.compile("^Character's name should have at most"))
        expect(name).to_be_focused()
        expect(page.get_by_label("Message")).to_have_value("Hello")
