"""The console in headless Chromium, inside Airflow's frame and against the real scheduler."""

from contextlib import contextmanager

import openai
import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, assert_accessible, logged_in_page
from tests.support.gateways import HELLO
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(1200)

MARKUP = "<img src=x onerror=alert(1)>"
PATIENCE = 240_000


@pytest.fixture(scope="module")
def submit(tiltyard, tiny_model):
    """All that these tests submit shares one server, and is torn down with it."""

    def submit(**fields):
        request = {"model_repo": str(tiny_model), "quantization": "none", "best_of": 1, "experiment": "console"}
        return tiltyard.api.post("/tiltyard/api/models/submit", json=request | fields).json()["submission_id"]

    with tiltyard.scores_paused():
        yield submit
        made = tiltyard.api.get("/tiltyard/api/submissions", params={"experiment": "console"}).json()["records"]
        runs = [
            tiltyard.trigger(
                "lifecycle",
                {
                    "submission_id": each["submission_id"],
                    "action": "cancel" if each["status"] == "pending" else "teardown",
                },
            )
            for each in made
            if each["status"] != "failed"
        ]
        assert {tiltyard.outcome(run) for run in runs} == {"success"}
    tiltyard.await_idle()


@pytest.fixture(scope="module")
def opponent(submit):
    """It rolls out while the browser starts."""
    return submit()


@contextmanager
def console_of(tiltyard, user):
    with logged_in_page(tiltyard, user) as page:
        errors, requested = [], []
        page.on("pageerror", lambda error: errors.append(error))
        # A breach of the content security policy is reported only here.
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.on("request", lambda request: requested.append(request.url))
        page.get_by_role("link", name="Tiltyard", exact=True).click()
        yield page, page.frame_locator("iframe")
    assert errors == []
    assert [url for url in requested if not url.startswith((f"{tiltyard.url}/", "data:", "blob:"))] == []


def test_a_user_submits_follows_chats_votes_and_deactivates(tiltyard, tiny_model, opponent):
    with console_of(tiltyard, "developer") as (page, console):
        console.get_by_role("link", name="Submit", exact=True).click()
        expect(console.locator("#preview")).to_contain_text('"role": "system"', timeout=PATIENCE)
        fields = {"model_repo": str(tiny_model), "model_name": MARKUP, "experiment": "console", "best_of": "1"}
        for name, value in fields.items():
            console.locator(f"[name={name}]").fill(value)
        console.get_by_label("Quantization").select_option("none")
        console.get_by_label("Preset").first.select_option("vicuna")
        expect(console.locator("#preview")).to_contain_text("### Response:\nGuide:", timeout=PATIENCE)
        expect(console.locator("#forecast")).to_contain_text("This model can be served", timeout=PATIENCE)
        console.get_by_role("button", name="Submit").dblclick()

        status = console.locator("#header .badge").first
        expect(status).not_to_have_text("pending", timeout=PATIENCE)
        expect(status).to_have_text("deployed")
        expect(console.locator("h1")).to_contain_text(MARKUP)
        expect(console.locator("#stages")).to_contain_text("stress check")
        submission_id = console.locator("#header").get_attribute("data-id")
        mine = tiltyard.api.get("/tiltyard/api/submissions", params={"experiment": "console"}).json()["records"]
        assert {each["submission_id"] for each in mine} == {opponent, submission_id}

        console.get_by_label("Show the model's input").check()
        console.get_by_label("Message").fill(MARKUP)
        with page.expect_response("**/chat") as reply:
            console.get_by_label("Message").press("Enter")
        assert reply.value.headers["content-type"].startswith("text/event-stream")
        expect(console.locator("#model-input")).to_contain_text(f"User: {MARKUP}", timeout=PATIENCE)
        assert console.locator("#model-input").text_content().endswith("\n### Response:\nGuide:")
        expect(console.locator("main img")).to_have_count(0)

        run_id = tiltyard.api.get(f"/tiltyard/api/models/{opponent}").json()["run_id"]
        assert tiltyard.outcome(f"/api/v2/dags/tiltyard_submission/dagRuns/{run_id}") == "success"
        console.get_by_role("link", name="Arena", exact=True).click()
        page.frames[1].wait_for_url("**/arena")
        expect(console.get_by_label("Message")).to_be_focused()
        page.keyboard.type("Hello")
        page.keyboard.press("Enter")
        expect(console.get_by_role("button", name="Tie")).to_be_visible(timeout=PATIENCE)
        expect(console.locator(".battle h3")).to_have_text(["Model A", "Model B"])
        page.keyboard.press("ArrowRight")
        page.keyboard.press("Enter")
        expect(console.locator("[data-side=right].chosen h3 a")).to_be_visible(timeout=PATIENCE)
        with page.expect_request("**/api/battles") as next_battle:
            page.keyboard.type("Go on")
            page.keyboard.press("Enter")
        [vote] = [each for each in tiltyard("battles", "export", "--whole") if each["voter"] == "developer"]
        said = [turn["message"] for turn in next_battle.value.post_data_json["chat_history"]]
        assert (vote["winner"], said) == ("right", ["Hello", vote["right_reply"], "Go on"])

        console.get_by_role("link", name="Leaderboard").click()
        console.locator(".board").get_by_role("link", name=MARKUP).click()
        page.frames[1].wait_for_url("**/submissions/*")
        console.get_by_role("button", name="Deactivate").click()
        console.get_by_role("button", name="Confirm").click()
        expect(status).to_have_text("inactive", timeout=PATIENCE)
        last_event = tiltyard.api.get(f"/tiltyard/api/models/{submission_id}").json()["events"][-1]
        assert (last_event["to_status"], last_event["actor"]) == ("inactive", "developer")

        console.get_by_role("link", name="tiltyard_submission").click()
        expect(console.get_by_text("wait_for_room").first).to_be_visible(timeout=60_000)


def test_airflows_form_keeps_what_is_typed_or_refuses_it_in_words(tiltyard, tiny_model, opponent):
    def trigger(**fields):
        page.goto(f"{tiltyard.url}/dags/tiltyard_submission")
        page.get_by_role("button", name="Trigger Dag").click()
        form = page.get_by_role("dialog")
        for name, value in ({"model_repo": str(tiny_model), "experiment": "console"} | fields).items():
            if name in sections:
                form.get_by_role("button", name=sections[name]).click()
            form.locator(f"#element_{name}").fill(value)
        form.locator(f"#element_{name}").blur()
        with page.expect_response(lambda each: each.request.method == "POST" and "dagRuns" in each.url) as started:
            form.get_by_role("button", name="Trigger").click()
        run_id = started.value.json()["dag_run_id"]
        outcome = tiltyard.outcome(f"/api/v2/dags/tiltyard_submission/dagRuns/{run_id}")
        [record] = [each for each in tiltyard("list") if each["run_id"] == run_id]
        return outcome, record

    sections = {"top_p": "Sampling", "bot_template": "Prompt format"}
    with logged_in_page(tiltyard, "developer") as page:
        outcome, refused = trigger(top_p="5")
        assert outcome == "failed"
        page.goto(f"{tiltyard.url}/tiltyard/submissions/{refused['submission_id']}")
        expect(page.locator("main")).to_contain_text("top_p: should be at most 1, not '5'")

        typed = {"top_p": "0.9", "max_output_tokens": "200", "best_of": "1", "stopping_words": "You:"}
        outcome, record = trigger(**typed, bot_template=r"{bot_name}: {message}\n\n")
    assert outcome == "success"
    assert record["formatter"]["bot_template"] == "{bot_name}: {message}\n\n"
    kept = {"top_p": 0.9, "max_output_tokens": 200, "best_of": 1, "stopping_words": ["You:"]}
    assert {name: record["generation_params"][name] for name in typed} == kept


def test_an_operator_tries_the_sweep_and_connects_an_app(tiltyard, submit, opponent):
    def visit(name):
        console.get_by_role("link", name=name, exact=True).click()
        expect(console.locator("h1")).to_have_text(name)
        page.frames[1].wait_for_load_state()  # the buttons show before their script has run

    def confirm(outcome):
        console.locator("#outcome").evaluate("notice => notice.replaceChildren()")
        console.get_by_role("button", name="Confirm").click()
        expect(console.locator("#outcome")).to_contain_text(outcome, timeout=PATIENCE)

    def promote(submission_id, share):
        console.get_by_label("Alias", exact=True).fill("staging")
        console.get_by_label("Model", exact=True).select_option(submission_id)
        console.get_by_label("Share of users").fill(share)
        console.get_by_role("button", name="Promote", exact=True).click()
        confirm("done")

    def await_answer_from(submission_id):
        until(lambda: "staging" in [model.id for model in app.models.list()])
        until(lambda: app.chat.completions.create(model="staging", messages=HELLO).model == submission_id)

    variant = submit(max_output_tokens=4)
    assert {tiltyard.await_rollout(each)["status"] for each in (opponent, variant)} == {"deployed"}
    with console_of(tiltyard, "admin") as (page, console):
        visit("Operations")
        shared = console.locator(".deployments > li", has_text=variant)
        expect(shared).to_contain_text(opponent)
        expect(console.get_by_role("region", name="GPU-hours by submitter")).to_contain_text("admin", timeout=PATIENCE)
        console.get_by_role("button", name="Start a dry run").click()
        expect(console.get_by_role("region", name="Latest sweeps")).to_contain_text("started by admin")
        expect(console.get_by_role("region", name="Report")).to_contain_text("changed nothing", timeout=PATIENCE)

        visit("Keys")
        console.get_by_label("Name").fill("staging-app")
        console.get_by_role("button", name="Create key").click()
        expect(console.get_by_label("Secret")).not_to_have_value("", timeout=PATIENCE)
        app = openai.OpenAI(
            base_url=tiltyard("up")["gateway_url"], api_key=console.get_by_label("Secret").input_value()
        )
        console.get_by_role("button", name="Done").click()

        visit("Aliases")
        promote(opponent, "100")
        await_answer_from(opponent)
        promote(variant, "10")
        card = console.get_by_role("region", name="Alias staging")
        expect(card).to_contain_text("Canary · 10% of users")
        card.get_by_role("button", name="Promote the canary").click()
        confirm("done")
        await_answer_from(variant)
        card.get_by_role("button", name="Roll back").click()
        confirm("done")
        await_answer_from(opponent)
        card.get_by_role("button", name="Remove the alias").click()
        confirm("done")

        visit("Keys")
        console.get_by_role("button", name="Revoke staging-app").click()
        confirm("is revoked")


def test_axe_finds_no_serious_fault_on_any_page(tiltyard, opponent):
    with logged_in_page(tiltyard) as page:
        page.goto(f"{tiltyard.url}/tiltyard/")
        links = page.get_by_role("navigation", name="Pages").get_by_role("link")
        addresses = links.evaluate_all("links => links.map(link => link.href)")
        assert len(addresses) == 12
        for address in (*addresses, *(f"{page.url}submissions/{name}" for name in (opponent, "absent"))):
            assert page.goto(address).status == (404 if address.endswith("absent") else 200)
            for scheme, size in (("dark", PHONE), ("light", {"width": 1280, "height": 900})):
                page.emulate_media(color_scheme=scheme)
                page.set_viewport_size(size)
                assert_accessible(page)
