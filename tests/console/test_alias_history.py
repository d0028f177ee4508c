"""An alias's history says what each move did and outlasts the alias, and its sides count each chat once."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible_everywhere, look_again
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.gateways import move_alias, new_key
from tests.support.guarded_chats import chat, store
from tests.support.installation import Installation
from tiltyard.cli import tables
from tiltyard.pipeline import lifecycle
from tiltyard.pipeline.alias_reports import alias_reports
from tiltyard.records import history
from tiltyard.submission.runs import Run, dag_id, run_id_for

expect.set_options(timeout=30_000)


@pytest.fixture
def models(yard):
    return [yard.live(model_name=name).submission_id for name in ("fox", "<dog> {model}", "cat")]


@on_sqlite
def test_a_removed_alias_keeps_its_history_in_plain_words(yard, console, models, tmp_path):
    fox, dog, cat = models
    moves = [
        ("promote", fox, None, "Created the alias for {fox}"),
        ("promote", dog, 0.1, "Gave 10% of the users to the canary {dog}"),
        ("rollback", None, None, "Ended the canary {dog}; its users went back to {fox}"),
        ("promote", dog, 0.2, "Gave 20% of the users to the canary {dog}"),
        ("promote", cat, 0.2, "Gave 20% of the users to the canary {cat}, and ended the canary {dog}"),
        ("promote", cat, None, "Promoted {cat} in place of {fox}"),
        ("rollback", None, None, "Rolled back from {cat} to {fox}"),
        ("promote", cat, None, "Promoted {cat} in place of {fox}"),
        ("promote", dog, 0.5, "Gave 50% of the users to the canary {dog}"),
        ("unalias", fox, None, "Released the previous model {fox}"),
    ]
    for action, model, share, _ in moves:
        move_alias(yard, action, model, alias="production", share=share)
    said = [*(move[-1] for move in moves), "Removed the alias, which named {cat}, and ended the canary {dog}"]
    with console_page(console.app, "viewer") as page:
        page.goto("aliases")
        removal = {"conf": {"action": "unalias", "alias": "production"}, "user": "dag:release"}
        lifecycle.act(yard.platform, Run(dag_id=dag_id("lifecycle"), run_id=run_id_for("release", "1"), **removal))
        look_again(page)
        removed = page.get_by_role("region", name="Removed aliases")
        expect(removed).to_contain_text("production was removed by dag:release")
        removed.get_by_text("History").click()
        names = {"fox": f"fox {fox}", "dog": f"<dog> {{model}} {dog}", "cat": f"cat {cat}"}
        expect(removed.get_by_role("listitem")).to_contain_text([each.format(**names) for each in reversed(said)])
        assert_accessible_everywhere(page)

        said = [each.format(fox=fox, dog=dog, cat=cat) for each in said]
        [listed] = (tiltyard := Installation(tmp_path, memory_gb=20))("aliases", "--removed")
        assert [line["summary"] for line in listed["history"]] == said
        assert "dag:release" in tiltyard.command("aliases", "--removed").stdout
        with yard.platform.db.read() as db:
            assert f"Alias production, by admin: {said[2]}" in [item.entry for item in history.log_of(db, dog)]

        move_alias(yard, "promote", cat)
        look_again(page)
        expect(removed).to_be_hidden()
        expect(page.locator("#history-production li")).to_contain_text(["Created the alias for cat", "Removed"])


@on_sqlite
def test_a_canary_that_is_also_the_previous_model_has_its_traffic_shown_once(yard, console, models):
    fox, dog, _ = models
    new_key(yard)
    for model, share in ((dog, None), (fox, None), (dog, 0.1)):
        move_alias(yard, "promote", model, share=share)
    store(yard, [chat(yard, model, "ann") for model in [fox] * 7 + [dog] * 3])
    with console_page(console.app, "admin") as page:
        page.goto("aliases")
        sides, replies = page.locator(".alias-sides h3"), page.locator(".alias-sides dd:first-of-type")
        expect(replies).to_have_text(["7", "3"])
        expect(sides.last).to_have_text("Canary · 10% of users, and the previous model too")
        assert tables.alias_summary(*alias_reports(yard.platform)).endswith("the previous model is that canary too.")
        assert_accessible_everywhere(page)

        move_alias(yard, "rollback")
        store(yard, [chat(yard, dog, "ann")])
        look_again(page)
        expect(sides.last).to_contain_text("Previous")
        expect(replies).to_have_text(["7", "1"])
