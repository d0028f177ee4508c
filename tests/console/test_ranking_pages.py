"""The leaderboard's ranks, and the pages of comparisons, battles and experiments."""

import html
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, assert_accessible
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.results import measured
from tiltyard.pipeline import lifecycle
from tiltyard.pipeline.ranking import compare, rating
from tiltyard.pipeline.ranking.sweep_plan import SweepPlan
from tiltyard.records import battles, studies, submissions
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.study import Comparison, Example, TunedVariant, TuneResult

pytestmark = on_sqlite
expect.set_options(timeout=30_000)

MARKUP = '"><script>alert(1)</script>'
CHAT = ChatRequest(
    memory="A guide.", chat_history=[{"sender": "bot", "message": "Welcome."}, {"sender": "user", "message": MARKUP}]
)


@pytest.fixture
def read(console):
    def read(path, user="owner", status=200):
        answer = console.client(user, cookie=True).get(path)
        assert answer.status_code == status, answer.text
        assert not re.search(r"<script>|<style| style=| on\w+=", answer.text), path
        return answer.text

    return read


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def fight(yard, left, right, wins=0, losses=0, ties=0, **fields):
    texts = {"conversation": CHAT, "left_reply": f"A long story. {MARKUP}", "right_reply": "No."} | fields
    winners = ["left"] * wins + ["right"] * losses + ["tie"] * ties
    with yard.platform.db.write() as db:
        stem = f"{left}{right}{fields}"
        battles.add(
            db,
            [
                Battle(battle_id=f"{stem}{n}", left=left, right=right, winner=won, **texts)
                for n, won in enumerate(winners)
            ],
        )
    rating.refresh(yard.platform)


@pytest.fixture
def field(yard):
    """An experiment whose best model is inactive, with a running A/B test, a comparison and a tuning."""
    names = ("retired", "twin", "twin", MARKUP)
    jobs = [
        yard.live("admin", model_name=name, experiment="a/b & c", top_k=10 + n, labels={"step": n})
        for n, name in enumerate(names)
    ]
    best, new, old, last = ids = [job.submission_id for job in jobs]
    with yard.platform.db.write() as db:
        for each in ids:
            submissions.save(db, measured(submissions.get(db, each)))
    yard.act(jobs[0], "deactivate", "admin")
    yard.act(jobs[1], "protect", "admin", test="twins", rivals=[old], battles=500)
    fight(yard, best, new, 30, 10), fight(yard, old, last, 30, 10), fight(yard, new, old, 180, 110, 10)

    compared, tuned = yard.run("compare", {"new": new, "old": old, "battles": 0}), yard.run("tune", {})
    compare.report(yard.platform, compared)
    variants = [
        TunedVariant(settings={"top_k": 11}, rating=90, battles=60, latency=1.5, fate="won", outcome="won"),
        TunedVariant(settings={}, rating=0, battles=60, latency=1.2, fate="worse_half", outcome="left in round 2"),
        TunedVariant(
            settings={"bot_template": MARKUP}, rating=-40, battles=0, latency=None, fate="too_slow", outcome="too slow"
        ),
    ]
    numbers = {"gain": 70, "low": 20, "high": 120, "battles": 200, "notes": ["The gain is from 80 fresh battles."]}
    with yard.platform.db.write() as db:
        studies.save(db, tuned, TuneResult(start=old, winner=new, settings={"top_k": 11}, variants=variants, **numbers))
    return SimpleNamespace(best=best, new=new, old=old, last=last, compared=compared.key, tuned=tuned.key)


def test_empty_pages_say_what_to_do_and_bad_addresses_say_why(read):
    assert "No battles yet" in read("battles")
    assert all(hint in read("experiments") for hint in ("experiment=NAME", "tiltyard compare", "two live models"))
    assert "needs a model" in read("battles?outcome=lost", status=422)
    for path in ("battles?submission=", "compare?id=", "experiment?name=", "ab-test?name=", "studies/"):
        assert "here is no" in read(f"{path}absent", status=404)
    for path in ("battles?submission=", "compare?id=", "ab-test?name=", "studies/"):
        read(f"{path}%00", status=404)


def test_live_ranks_are_the_sweeps_under_any_sort_or_search(read, yard, field):
    def ranks(query):
        rows = re.findall(r'checkbox" value="([^"]+)".*?rank">(\d*)<', read(query), re.DOTALL)
        return {name: int(rank) for name, rank in rows}

    with yard.platform.db.read() as db:
        plan = SweepPlan.read(db, yard.platform.settings, rating.current_fit(yard.platform), now())
    sweeps = {each.name: each.rank for each in plan.field}
    assert ranks("?status=live") == ranks("?status=live&sort=name") == sweeps
    assert ranks("?status=live&search=ALERT") == {field.last: 3}
    assert (ranks("")[field.last], ranks("?sort=name")) == (4, {})


def test_compare_takes_names_and_gives_the_commands_verdict(read, yard, field):
    assert f"retired {field.best}" in words(read(f"compare?id=retired&id={field.new}"))
    offered = read("compare?id=retired&id=twin", status=422)
    assert all(f"compare?id=retired&amp;id={each}" in offered for each in (field.new, field.old))
    assert "Both of these are" in read(f"compare?id=retired&id={field.best}")
    assert f"studies/{field.compared}" in read(f"compare?id={field.new}&id={field.old}")

    whole = words(read(f"compare/verdict?new={field.new}&old={field.old}", "viewer"))
    verdict, age = whole.split(" Its ratings count the votes up to ")
    assert re.fullmatch(r"[\d-]+ [\d:]+ UTC\.", age)
    assert verdict.startswith(f"better twin {field.new} against twin {field.old}")
    assert re.search(r"lead \+8\d points \+\d+ to \+1\d\d Head to head 180 won, 10 tied, 110 lost", verdict)
    assert verdict in words(read(f"studies/{field.compared}")) and MARKUP not in verdict, "they are people's texts"
    example = Example(message=MARKUP, new_reply="Yes", old_reply="No", winner="new")
    with yard.platform.db.append() as db:
        judged = studies.find(db, Comparison)[field.compared].model_copy(update={"examples": [example]})
        studies.save(db, run := yard.run("compare", {}), judged)
    assert MARKUP in words(read(f"studies/{run.key}"))
    stranger = words(read(f"compare/verdict?new={field.new}&old={yard.live().submission_id}"))
    assert stranger.startswith("undecided") and "They have not met" in stranger


def test_battles_are_paged_with_the_chosen_model_first(read, field):
    path, seen = f"battles?submission={field.old}&outcome=won&against={field.new}", []
    while path:
        page = read(path, "admin")
        seen += re.findall(r'badge \w+">(\w+)</span> <a href="/tiltyard/submissions/([^"]+)', page)
        path = html.unescape("".join(re.findall(r'rel="next" href="/tiltyard/([^"]+)"', page)))
    assert seen == [("won", field.old), ("lost", field.new)] * 110
    assert all(text in words(page) for text in ("A guide.", "Welcome.", f"A long story. {MARKUP}"))


def test_battles_hide_what_has_no_vote_and_an_apps_texts(read, console, yard):
    ids = [yard.live().submission_id for _ in range(2)]
    console.client("admin").post("api/battles", json={"memory": "unvoted"}).raise_for_status()
    assert "No battles yet" in read("battles", "admin")
    fight(yard, *ids, wins=1, key_name="app", voter="app/digest", user="private name", right_reply="private reply")
    for path in ("battles", f"compare/verdict?new={ids[0]}&old={ids[1]}"):
        assert not any(text in read(path) for text in ("private", "digest", "Welcome."))
    assert "Only operators" in read("battles")
    assert all(text in read("battles", "admin") for text in ("app/private name", "private reply", "Welcome."))


def test_an_experiment_and_a_tuning_are_tables_of_what_differs_with_a_plot(read, field):
    links = re.findall(r'href="/tiltyard/((?:experiment\?|studies/|ab-test)[^"]+)"', read("experiments"))
    experiment, tuning, _, test = (read(html.unescape(link)) for link in links)
    assert "Model label step top_k Battles" in words(experiment)
    assert re.findall(r'point-label"[^>]+>(\d)', experiment) == ["1", "2", "3", "4"]
    assert "Points top_k bot_template Latency" in words(tuning) and "+70 points +20 to +120" in words(tuning)
    assert "the start 12 {bot_name}" in words(tuning)
    assert re.findall(r'point-label"[^>]+>(\d)', tuning) == ["1", "2"]
    assert f"180 won, 10 tied, 110 lost twin ({field.new}) leads" in words(test)
    assert ["Stop the test" in read("ab-test?name=twins", user) for user in ("admin", "owner")] == [True, False]


def test_a_blend_does_not_make_every_setting_of_an_experiment_differ(read, yard):
    members = [yard.live(experiment="mixed", top_k=top_k).submission_id for top_k in (5, 6)]
    yard.live(experiment="mixed", submission_type="blend", submissions=members)
    assert "Model language_model submission_type top_k Battles" in words(read("experiment?name=mixed"))


def test_ticks_survive_paging_and_every_page_is_accessible_on_a_phone(console, field):
    with console_page(console.app, "admin", viewport=PHONE, color_scheme="dark") as page:
        page.goto("?page_size=2")
        first_rating, first_name = page.locator(".board td b:visible").first, page.locator(".board .model").first
        assert first_rating.bounding_box()["x"] < first_name.bounding_box()["x"] < PHONE["width"] / 2
        page.get_by_label(f"Compare twin ({field.new})").check()
        page.get_by_role("link", name="Next").click()
        page.wait_for_load_state()
        page.get_by_label(f"Compare twin ({field.old})").check()
        assert_accessible(page)
        page.get_by_role("button", name="Compare two").click()
        expect(page.locator("#verdict")).to_contain_text("180 won, 10 tied, 110 lost")
        assert_accessible(page)

        page.route("**/verdict?*", lambda route: route.abort())
        page.get_by_role("link", name="Swap").click()
        expect(page.locator("#verdict")).to_contain_text("Tiltyard cannot be reached")
        studied = (f"studies/{key}" for key in (field.compared, field.tuned))
        for path in ("battles", "compare?id=twin", "experiment?name=a/b+%26+c", *studied):
            page.goto(path)
            assert_accessible(page)


def test_an_ab_test_is_started_and_stopped_in_a_browser(console, yard, monkeypatch):
    ids = [yard.live().submission_id for _ in range(2)]
    trigger = console.airflow.trigger

    async def run_at_once(*arguments):
        await trigger(*arguments)
        lifecycle.act(yard.platform, console.airflow.runs[-1])

    monkeypatch.setattr(console.airflow, "trigger", run_at_once)
    with console_page(console.app) as page:
        page.goto("experiments")
        start = page.get_by_role("button", name="Start the test")
        page.get_by_label("Test's name").fill("a & b")
        page.get_by_label(ids[0]).check()
        start.click()
        expect(page.locator(".problem")).to_have_text("Tick at least two models.")
        page.get_by_label(ids[1]).check()
        page.get_by_label("Battles to end after").clear()
        start.click()
        expect(page.locator(".problem")).to_contain_text("needs an end")
        assert_accessible(page)
        page.get_by_label("Battles to end after").fill("50")
        start.click()
        expect(page.get_by_role("heading", level=1)).to_have_text("A/B test a & b running")
        expect(page.locator("#test")).to_contain_text("Ends after 50 battles")
        assert_accessible(page)
        page.get_by_role("button", name="Stop the test").click()
        page.get_by_role("button", name="Confirm").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("A/B test a & b ended")
    with yard.platform.db.read() as db:
        assert {submissions.get(db, each).status for each in ids} == {"deployed"}
