"""What is typed, pasted or ticked in the console is neither changed nor lost, in Chromium."""

import json

from playwright.sync_api import expect

from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tiltyard.submission.request import parse_request
from tiltyard.submission.templates import PRESETS

pytestmark = on_sqlite
expect.set_options(timeout=30_000)


def paste(field, text):
    field.clear()
    field.page.keyboard.insert_text(text)


def submit(page):
    page.get_by_role("button", name="Submit", exact=True).click()
    page.wait_for_url("**/submissions/*")


def drafts(page):
    return page.evaluate("JSON.stringify([{...sessionStorage}, {...localStorage}])")


def log_in(page, user):
    page.context.add_cookies([{"name": "_token", "value": user, "url": page.url.partition("/tiltyard")[0]}])


def test_templates_ticks_and_lists_are_sent_as_they_were_meant(console, yard):
    members = [yard.live(stopping_words=['["a"]']).submission_id, yard.live().submission_id]
    with console_page(console.app) as page:
        preset, tick = page.get_by_label("Preset").first, page.locator("[name=truncate_by_message]")
        bot, user = page.locator("[name=bot_template]"), page.locator("[name=user_template]")
        page.goto("submit")
        page.get_by_label("Repo", exact=True).fill(str(yard.model))
        preset.select_option("vicuna")
        tick.check()
        paste(bot, "<bot>\n{message}\n\\t\\\\n\n")
        paste(page.get_by_label("stopping_words"), '["You:", "\\n"]')
        expect(preset.locator(":checked")).to_have_text("custom")

        preset.select_option("chat_template")
        expect(page.get_by_text("Choose “custom” to have them back")).to_be_visible()
        preset.select_option("chatml")
        expect(bot).to_have_value("<|im_start|>assistant\\n{bot_name}: {message}<|im_end|>\\n")
        user.fill("Second thoughts {message}")
        page.reload()
        preset.select_option(label="custom 2")
        expect(user).to_have_value("Second thoughts {message}")
        preset.select_option(label="custom")
        submit(page)

        page.goto(f"submit?from={members[0]}")
        submit(page)
        page.goto("submit?blend=true")
        page.get_by_label("Members").fill(json.dumps(members))
        submit(page)
    typed, again, blend = (parse_request(run.conf) for run in console.airflow.runs)
    edits = {"bot_template": "<bot>\n{message}\n\t\\n\n", "truncate_by_message": True}
    assert typed.formatter == PRESETS["vicuna"].model_copy(update=edits)
    assert typed.generation_params.stopping_words == ["You:", "\n"]
    assert again.generation_params.stopping_words == ['["a"]']
    assert blend.submissions == members


def test_a_form_outlasts_an_expired_login_and_is_stored_no_longer_than_that(console, yard):
    with console_page(console.app) as page:
        prompt, tick = page.get_by_label("System prompt"), page.get_by_label("a server of its own")

        def leave_a_draft():
            page.goto("submit")
            prompt.fill("Be brief.\nBe kind.")
            page.goto("judges")
            assert "Be brief" in drafts(page)

        page.goto("submit")
        page.get_by_label("Repo", exact=True).fill(str(yard.model))
        prompt.fill("Be brief.\nBe kind.")
        tick.check()
        log_in(page, "expired")
        page.get_by_role("button", name="Submit", exact=True).click()
        expect(page.locator("#outcome")).to_contain_text("Your login has expired")
        assert "Be brief" not in drafts(page)
        page.reload()
        assert "/auth/login" in page.url
        page.context.add_cookies([{"name": "_token", "value": "owner", "url": page.url.partition("/api/")[0]}])
        page.goto("submit")
        expect(page.get_by_text("This is what you had typed")).to_be_visible()
        assert "Be brief" not in drafts(page)
        submit(page)

        page.go_back()  # to vary it
        expect(tick).to_be_checked()
        page.goto("judges")
        page.goto("submit")
        expect(prompt).to_have_value("")

        leave_a_draft()
        page.goto("submit")
        page.get_by_role("button", name="Start afresh").click()
        expect(prompt).to_have_value("")

        leave_a_draft()
        log_in(page, "developer")
        page.reload()
        assert "Be brief" not in drafts(page)

        leave_a_draft()
        page.clock.set_fixed_time(page.evaluate("Date.now()") / 1000 + 3601)
        page.reload()
        assert "Be brief" not in drafts(page)
    [run] = console.airflow.runs
    assert (run.conf["system_prompt"], run.conf["dedicated"]) == ("Be brief.\nBe kind.", True)


def test_a_submission_whose_answer_was_lost_is_not_made_twice_after_a_reload(console, yard):
    with console_page(console.app) as page:
        page.goto("submit")
        page.get_by_label("Repo", exact=True).fill(str(yard.model))
        page.route("**/models/submit", lambda route: (route.fetch(), route.abort()), times=1)
        page.get_by_role("button", name="Submit", exact=True).click()
        expect(page.locator("#outcome")).to_contain_text("cannot make a second submission")
        page.reload()
        submit(page)
    assert len(console.airflow.runs) == 1


def test_a_chat_keeps_its_line_breaks_and_outlasts_a_reload(console, yard):
    model = yard.live().submission_id
    with console_page(console.app) as page:
        page.goto(f"submissions/{model}")
        box, turns = page.get_by_label("Message"), page.locator(".turn")
        paste(box, "One\nTwo")
        page.keyboard.press("Shift+Enter")
        page.keyboard.type("Three\n")
        expect(turns.last).to_contain_text("You said")
        box.fill("And then")
        page.reload()
        expect(box).to_have_value("And then")
        assert turns.all_text_contents() == ["One\nTwo\nThree", "You said One\nTwo\nThree"]
