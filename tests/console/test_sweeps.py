"""An operator runs, watches and reads the sweep. Its runs are carried out here, by the tasks' own code."""

import re

import pytest
from playwright.sync_api import expect
from pydantic_core import to_jsonable_python
from rich.console import Console

from tests.pipeline.ranking.conftest import vote  # noqa: F401
from tests.pipeline.ranking.helpers import CLEAR_ORDER, sweep
from tests.support.browser import assert_accessible_everywhere, look_again
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tiltyard.cli.status_card import status_card
from tiltyard.console.access import RunStatus
from tiltyard.pipeline.overview.report import overview
from tiltyard.pipeline.ranking.sweep import Sweep
from tiltyard.submission.runs import Run, dag_id, now, run_id_for

# ruff: noqa: F811

pytestmark = on_sqlite
expect.set_options(timeout=30_000)


@pytest.fixture
def finish(yard, console):
    """Each run that is started is rating the models, until this ends the latest."""
    airflow, statuses, trigger = console.airflow, {}, console.airflow.trigger

    async def start(request, run, conf):
        airflow.seen[run.run_id] = {"state": "running", "tasks": {"rate": "running"}}
        await trigger(request, run, conf)

    async def run_status(request, run):
        return statuses[run.run_id]

    def finish(**failures):
        swept, state = Sweep.of(yard.platform, run := airflow.runs[-1]), "failed" if failures else "success"
        report = to_jsonable_python(swept.report(to_jsonable_python(swept.deactivate())))
        statuses[run.run_id] = RunStatus(state=state, failures=failures, report=report)
        airflow.seen[run.run_id] = {"state": state, "ended_at": now()}

    airflow.trigger, airflow.run_status = start, run_status
    return finish


def test_an_operator_tries_runs_watches_and_reads_the_sweep(yard, console, vote, finish):
    yard.configure(keep_top=1, retire_min_battles=20)
    best, *others = (yard.live(model_name=name).submission_id for name in ("best", "middle", "worst"))
    vote(CLEAR_ORDER)
    cases = [*(re.compile(f"deactivate.*{name}") for name in others), re.compile(f"keep.*{best}.*Among the best 1")]
    with console_page(console.app, "admin") as page:
        page.goto("operations")
        sweeps, report = page.get_by_role("region", name="Latest sweeps"), page.get_by_role("region", name="Report")
        expect(sweeps).to_contain_text("No sweep has run yet")
        expect(page.locator("#forecast li")).to_have_text(cases)
        expect(page.get_by_role("region", name="GPU-hours by submitter")).to_contain_text("owner")
        page.get_by_role("button", name="Start a dry run").click()
        expect(sweeps).to_contain_text(re.compile(r"running\s+Dry run .* started by admin\s+It is rating the models"))
        finish()
        expect(report).to_contain_text("changed nothing")
        expect(report.locator("li")).to_have_text(cases)

        page.get_by_role("button", name="Run the sweep").click()
        page.get_by_role("button", name="Go back").click()
        page.get_by_role("button", name="Run the sweep").click()
        page.get_by_role("button", name="Confirm").click()
        expect(sweeps.locator(".badge")).to_have_text(["running", "done"])
        assert [run.conf for run in console.airflow.runs] == [{"dry_run": True}, {"dry_run": False}]
        page.reload()
        expect(sweeps).to_contain_text("It is rating the models")
        finish(battles="the judge is <down>", rate="the judge is <down>")
        expect(report).to_contain_text(
            re.compile("Its tasks battles, rate failed: the judge is <down>.*, and did\\s+this", re.S)
        )
        expect(sweeps.locator(".badge").first).to_have_text("failed")
        expect(page.get_by_role("region", name="Past decisions")).to_contain_text("Confidently outside the best 1")
        expect(page.locator("#forecast")).to_contain_text("remove nothing")
        assert_accessible_everywhere(page)

        console.airflow.is_paused = True
        page.get_by_role("link", name="Read its report").click()
        expect(report).to_contain_text("changed nothing")
        expect(page.get_by_role("region", name="Next sweep")).to_contain_text("No sweep will run")
        page.route("**/tiltyard/**", lambda route: route.abort())
        look_again(page)
        expect(page.get_by_role("alert")).to_contain_text("may be out of date")


def test_a_viewer_reads_who_started_each_sweep_and_what_airflow_kept_of_it(console):
    async def run_status(request, run):
        gone = {"submission_id": "gone_v1", "action": "deactivate", "reason": "It lost."}
        of_the_last_release = {"dry_run": False, "decisions": [gone], "judge_agreement": None, "warnings": []}
        return RunStatus(state="success", report=of_the_last_release if run.run_id == "scheduled__1" else None)

    names = ["scheduled__1", run_id_for("team", "2")]
    console.airflow.runs = [Run(dag_id=dag_id("nightly_sweep"), run_id=name) for name in names]
    console.airflow.seen, console.airflow.run_status = {name: {"user": None} for name in names}, run_status
    latest, first = (console.client("viewer").get(f"operations/sweeps?run={name}").text for name in ("", names[0]))
    assert latest.index("started by dag:team") < latest.index("It left no report") < latest.index("on schedule")
    assert "gone_v1<small>It lost." in first


def test_with_one_voter_every_door_says_why_each_model_stays_beside_its_rank(yard, console, vote):
    yard.configure(keep_top=2, retire_min_battles=20, rating_min_battles=20)
    names = ["ant", "bee", "cat", "dog", "elk"]
    for name in names:
        yard.live(model_name=name)
    rows = (f"{one},{other},left,ann\n" for place, one in enumerate(names) for other in names[place + 1 :])
    vote("".join(rows) * 10, ",voter")
    with console_page(console.app, "viewer") as page:
        page.goto("?status=live")
        board = [row.split() for row in page.locator(".board tbody tr").all_inner_texts()]
        page.goto("operations")
        reasons = page.locator("#forecast li small")
        expect(reasons).to_have_count(5)
        expect(reasons.first).to_be_visible()
        expect(page.locator("#forecast")).to_contain_text("leaves out submitters' votes on their own models")
        shown = reasons.all_inner_texts()
        assert_accessible_everywhere(page)
    for name, row, reason in zip(names, board, shown, strict=True):
        rank, rating = re.search(
            r"1 of the 3 voters needed.* number (\d) .* rated (\d+) after 40 battles", reason
        ).groups()
        assert {name, rank, rating, "40"} <= set(row)
    assert [each.reason for each in sweep(yard, dry_run=True).report([])["kept"]] == shown
    (screen := Console(record=True, width=400)).print(status_card(overview(yard.platform)))
    printed = screen.export_text()
    assert all(reason in printed for reason in [*shown, "leaves out submitters' votes"])


def test_an_unranked_model_has_both_counts_of_its_battles(yard, vote):
    for name in ("fox", "dog"):
        yard.live(model_name=name)
    vote("fox,dog,left,owner\n" * 2 + "fox,dog,left,ann\n", ",voter")
    report = sweep(yard, dry_run=True).report([])
    counts = {(each.numbers["num_battles"], each.numbers["leaderboard_battles"]) for each in report["kept"]}
    assert counts == {(1, 3)} and "it has 3" in report["kept"][0].reason


def test_a_retirement_gives_the_leaderboards_figures_only_where_they_differ(yard, vote):
    yard.configure(keep_top=1, retire_min_battles=20)
    worst = [yard.live(model_name=name) for name in ("best", "middle", "worst")][-1]
    vote(CLEAR_ORDER)
    assert not any("leaderboard" in each.reason for each in sweep(yard, dry_run=True).deactivate())
    vote("worst,best,left,owner\n" * 7, ",voter")
    made = {each.submission_id: each for each in sweep(yard).deactivate()}[worst.submission_id]
    assert (made.numbers["num_battles"], made.numbers["leaderboard_battles"]) == (200, 207)
    assert made.reason.endswith(f"rated {worst.record().celo_rating:.0f} after 207 battles.")
