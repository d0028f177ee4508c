"""A key's refusals by kind, from a real gateway to the page, the API and the command."""

import asyncio
from contextlib import contextmanager

from playwright.sync_api import expect
from typer.testing import CliRunner

from tests.support.browser import PHONE, assert_accessible
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.gateways import GatewayProcess, live_at, new_key
from tests.support.quick_server import QuickServer
from tests.support.waiting import until
from tiltyard.api_client.local import LocalApi
from tiltyard.cli.app import app
from tiltyard.gateway import writer as writer_module
from tiltyard.gateway.metrics import Metrics
from tiltyard.records.gateway import keys

IN_WORDS = "rate limit exceeded (3), model not found (2), invalid value (1), model overloaded (1)"


@on_sqlite
def test_refusals_show_by_kind_and_any_request_counts_as_use(yard, console, monkeypatch):
    secret, lister = new_key(yard), new_key(yard, "lister")
    new_key(yard, "unused")
    with QuickServer().running() as server, GatewayProcess(yard.platform, secret) as gateway:
        model, server.lasting_faults["full"] = live_at(yard, f"{server.url}/full"), 429
        assert gateway.chat(model, temperature="hot").status_code == 400
        assert [gateway.chat(name).status_code for name in ("absent", "absent", model)] == [404, 404, 429]
        console.client("admin").post("api/keys/app/limit", json={"rate_limit": 0.001}).raise_for_status()
        gateway.client.get("/models", headers={"Authorization": f"Bearer {lister}"}).raise_for_status()
        gateway.catch_up()  # which takes the one request that the new limit allows
        assert [gateway.chat(model).status_code for _ in range(3)] == [429] * 3
        assert gateway.stop() == 0

    counts = {"rate_limit_exceeded": 3, "model_not_found": 2, "invalid_value": 1, "model_overloaded": 1}
    assert [key["refusals"] for key in console.client("admin").get("api/keys").json()] == [counts, {}, {}]
    monkeypatch.setattr("tiltyard.cli.commands.gateway.connect", lambda: LocalApi(yard.platform.settings, None))
    monkeypatch.setattr("tiltyard.cli.output.wants_json", False)
    listed = CliRunner().invoke(app, ["keys", "list"], catch_exceptions=False).stdout
    assert f"Refusals of app: {IN_WORDS}." in " ".join(listed.split())
    with console_page(console.app, "admin", viewport=PHONE) as page:
        page.goto("keys")
        refused, listing, unused = page.get_by_role("region", name="Keys", exact=True).get_by_role("listitem").all()
        expect(refused).to_contain_text(IN_WORDS)
        for used in (refused, listing):
            expect(used).to_contain_text("Last used")
        expect(unused).to_contain_text("Not used yet")
        assert_accessible(page)


def test_refusals_are_stored_once_although_the_answer_to_a_commit_is_lost(yard, database, monkeypatch):
    monkeypatch.setattr(writer_module, "REPORT_SECONDS", 0)
    monkeypatch.setattr(writer_module, "PAUSE_SECONDS", 0.01)
    new_key(yard)
    writer, append, commits = writer_module.Writer(database, Metrics()), database.append, []

    @contextmanager
    def losing_the_first_answer():
        with append() as db:
            yield db
        commits.append(db)
        if len(commits) == 1:
            raise ConnectionError

    def stored():
        with database.read() as db:
            return keys.get(db, "app").refusals

    async def live():
        writer.note_request("app", "invalid_value")
        following = asyncio.create_task(writer.follow())
        await asyncio.to_thread(until, lambda: commits, pause=0.01)
        writer.note_request("app", "model_not_found")
        await asyncio.to_thread(until, lambda: "model_not_found" in stored(), pause=0.01)
        following.cancel()

    monkeypatch.setattr(database, "append", losing_the_first_answer)
    asyncio.run(live())
    assert stored() == {"invalid_value": 1, "model_not_found": 1}
