"""The submit form and a submission's page, in Chromium."""

import asyncio
import threading

from playwright.sync_api import expect

from tests.support.browser import PHONE, assert_accessible
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.stand_in_models import last_message, reply_with
from tiltyard.errors import RequestFailed
from tiltyard.submission.request import parse_request

pytestmark = on_sqlite
expect.set_options(timeout=30_000)


def test_the_form_is_pinned_follows_its_fields_and_submits_once(console, yard):
    stops = ["\n", "<|im_end|>", " é\\n"]
    first = yard.live(model_name="twin", stopping_words=stops, labels={"note": "<é>"}).record()
    with console_page(console.app) as page:
        page.goto(f"submit?from={first.submission_id}")
        repo, revision, top_p = (page.locator(f"[name={name}]") for name in ("model_repo", "revision", "top_p"))
        forecast, preview = page.locator("#forecast"), page.locator("#preview")
        expect(forecast).to_contain_text(f"It will share a server with twin {first.submission_id}.")
        expect(revision).to_have_value(first.revision)
        expect(page.get_by_label("stopping_words")).to_have_value("\\n\n<|im_end|>\n é\\\\n")
        expect(page.get_by_label("Labels")).to_have_value('{"note": "<é>"}')
        assert_accessible(page)

        # The answer for the first repo comes only after that for the second.
        held = []
        page.route("**/forecast?*", lambda route: held.append(route), times=1)
        with page.expect_request("**/forecast?*"):
            page.get_by_role("button", name="Check the repo first").click()
        repo.fill(str(yard.model / "absent"))
        expect(forecast).to_contain_text("Not checked")
        expect(revision).to_have_value("")
        expect(page.get_by_text("No longer pinned")).to_be_visible()
        repo.blur()
        expect(forecast).to_contain_text("is not a folder")
        with page.expect_request_finished(lambda request: request == held[0].request):
            held[0].continue_()
        page.evaluate("fetch('api/me').then((answer) => answer.json())")  # time for the script to read it
        assert "is not a folder" in forecast.text_content()
        top_p.fill("5")
        expect(top_p).to_have_accessible_description("top_p should be at most 1, not '5'.")
        top_p.fill("0,5")
        expect(top_p).to_have_accessible_description("top_p should be a number, not '0,5'.")
        top_p.fill("0.5")
        repo.fill(str(yard.model))
        expect(revision).to_have_value(first.revision)

        page.get_by_label("Preset").first.select_option("vicuna")
        page.get_by_role("link", name="Arena", exact=True).click()
        page.wait_for_url("**/arena")
        page.go_back()
        expect(preview).to_contain_text("### Response:")

        # The first click arrives, and its answer is lost.
        page.route("**/models/submit?*", lambda route: (route.fetch(), route.abort()), times=1)
        submit = page.get_by_role("button", name="Submit")
        submit.click()
        expect(page.locator("#outcome")).to_contain_text("Tiltyard cannot be reached. Check")
        submit.dblclick()
        expect(page.locator("#header .badge")).to_have_text("pending")

        page.goto("submit")
        expect(page.get_by_label("Preset").first).to_have_value("default")
        page.get_by_label("System prompt").fill("Be brief.\nBe kind.")
        expect(preview).to_contain_text('"Be brief.\\nBe kind.')
        page.get_by_label("Preset").first.select_option("chat_template")
        expect(preview).to_contain_text('"role": "system"')
        expect(page.get_by_label("stopping_words")).to_have_value("")
        page.set_viewport_size(PHONE)
        assert_accessible(page)
    [run] = console.airflow.runs
    sent = parse_request(run.conf)
    assert (sent.revision, sent.labels) == (first.revision, first.labels)
    assert (sent.generation_params.stopping_words, sent.generation_params.top_p) == (stops, 0.5)


def test_an_untouched_form_leaves_everything_to_the_defaults(console, yard):
    yard.configure(request_defaults={"quantization": "none", "generation_params": {"top_k": 7}})
    with console_page(console.app) as page:
        page.goto("submit")
        expect(page.locator("label", has_text="top_k")).to_contain_text("Default: 7")
        page.locator("[name=model_repo]").fill(str(yard.model))
        page.get_by_role("button", name="Submit").click()
        expect(page.locator("#header .badge")).to_have_text("pending")
    [run] = console.airflow.runs
    assert run.conf["quantization"] == "none" and not run.conf.keys() & {"generation_params", "formatter"}


def test_a_providers_model_has_a_form_of_its_own(console, yard, provider):
    with console_page(console.app) as page:
        page.goto("submit")
        page.get_by_role("link", name="submit a provider's model").click()
        page.locator("[name=provider_model]").fill("chat-1")
        page.locator("[name=temperature]").fill("0.5")
        page.get_by_role("button", name="Check the request first").click()
        expect(page.locator("#forecast")).to_contain_text("It can be served, and needs no room.")
        assert_accessible(page)
        page.get_by_role("button", name="Submit", exact=True).click()
        page.wait_for_url("**/submissions/acme-chat-1_v1")
        expect(page.locator("#serving")).to_contain_text("None: acme serves it")
        expect(page.locator("#details")).to_contain_text("0.5")
        page.goto("submit?from=acme-chat-1_v1")
        expect(page.locator("[name=temperature]")).to_have_value("0.5")
        expect(page.locator("#forecast")).to_contain_text("It can be served")


def test_a_chat_streams_and_a_dialog_names_the_id(console, yard, monkeypatch):
    was_seen = threading.Event()

    async def write(route, body, say):
        if route.submission_id == whole:
            return f"You said {last_message(body)}"
        await say(" <b>Good")
        assert await asyncio.to_thread(was_seen.wait, 60)
        if last_message(body) == "die":
            raise RequestFailed("the connection to the server broke")
        return " <b>Good day"

    reply_with(monkeypatch, write, model_input="the input", dropped_turns=3, truncated=["memory"])
    whole, streaming = (yard.live(model_name="twin", best_of=count).submission_id for count in (8, 1))
    with console_page(console.app, color_scheme="dark", viewport=PHONE) as page:
        message, turns, alert = page.get_by_label("Message"), page.locator(".turn"), page.get_by_role("alert")

        def say(text):
            message.fill(text)
            message.press("Enter")

        page.goto(f"submissions/{streaming}")
        say("Hello")
        expect(turns).to_have_text(["Hello", "<b>Good"])
        was_seen.set()
        expect(turns).to_have_text(["Hello", "<b>Good day"])
        expect(alert).to_contain_text("3 old turns and part of the persona")
        say("die")
        expect(alert).to_contain_text("is started again at once")
        expect(turns).to_have_count(2)
        expect(message).to_have_value("die")
        assert_accessible(page)

        page.goto(f"submissions/{whole}")
        say("Hello")
        expect(turns).to_have_text(["Hello", "You said Hello"])
        page.route("**/chat", lambda route: route.fulfill(status=502, body="Bad Gateway"))
        say("Again")
        expect(alert).to_contain_text("Tiltyard is down or restarting (status 502). Try again")
        expect(page.locator("h1")).to_have_text(f"twin {whole}")
        page.get_by_role("button", name="Tear down").click()
        expect(page.get_by_role("dialog", name=f"Tear down twin ({whole})?")).to_be_visible()
