"""The Judges page. A training that it starts ends here with a report that the test has chosen."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, assert_accessible
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.labels import People
from tiltyard.console.access import RunStatus
from tiltyard.records import judges
from tiltyard.submission.votes.learning import JudgeVersion

expect.set_options(timeout=30_000)

CURVE = [{"pairs": 90, "accuracy": 0.66}, {"pairs": 180, "accuracy": 0.72}, {"pairs": 360, "accuracy": 0.75}]
MEASURED = {"pairs": 400, "accuracy": 0.75, "low": 0.71, "high": 0.79, "length_baseline": 0.6, "curve": CURVE}


@pytest.fixture
def add(yard):
    def version(number, **report):
        given = {"name": f"learned@{number:012x}", "base": "org/base", "trained_by": "admin", "reasons": []}
        made = JudgeVersion(**given | (report or MEASURED | {"accepted": True}))
        with yard.platform.db.write() as db:
            judges.add(db, made, [], [])
        return made

    return version


@on_sqlite
def test_the_version_in_use_leads_and_only_operators_get_buttons(yard, console, add):
    viewer, people = console.client("viewer"), People(yard.platform)
    yard.configure(battle_judge="learned")
    empty = viewer.get("judges").text
    assert "No judge has been trained yet" in empty and "no learned judge has been accepted yet" in empty
    people.vote("before", "the training")
    older, in_use = add(1), add(2)
    for number in range(3, 13):
        add(number, accepted=False, pairs=1, reasons=["Too <few> votes."], votes_needed=49)
    people.vote("after", "the training")
    first, second = (viewer.get("judges", params={"page": page}).text for page in (1, 2))
    assert first.index(f"<h2>{in_use.name}") < first.index("Too &lt;few&gt; votes.") and older.name in second
    assert "<dt>Votes</dt><dd>1</dd>" in first.partition('id="versions"')[0] and "about 49 more votes" in first
    assert "72.0% from 180 votes" in first and "length alone" in first
    for button in ("Train a judge", "Use this version"):
        assert button not in second and button in console.client("admin").get("judges?page=2").text


@on_sqlite
def test_an_operator_trains_a_judge_and_goes_back(yard, console, add):
    async def run_status(request, run):
        return RunStatus(state="success", report=add(2).model_dump(mode="json"))

    first, console.airflow.run_status = add(1), run_status
    with console_page(console.app, "admin", viewport=PHONE) as page:
        page.goto("judges")
        page.get_by_role("button", name="Train a judge").click()
        expect(page.get_by_role("status")).to_have_text("learned@000000000002 is accepted, and in use.")
        assert [run.dag_id for run in console.airflow.runs] == ["tiltyard_train_judge"]
        assert_accessible(page)
        page.get_by_role("region", name=first.name).get_by_role("button", name="Use this version").click()
        page.get_by_role("button", name="Confirm").click()
        expect(page.get_by_role("region", name=first.name).locator(".badge")).to_have_text("in use")
    with yard.platform.db.read() as db:
        assert judges.in_use(db) == first.name
