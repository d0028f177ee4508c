"""A team's DAGs on real schedulers: the platform's own, and a second Airflow's. The tests depend on their order."""

import json
import shutil
import sqlite3
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import tiny_models
from tests.support.second_airflow import second_airflow
from tests.support.waiting import until
from tiltyard.operators.waits import FIRST_LOOK_SECONDS

EXAMPLE = Path(__file__).parents[2] / "examples" / "release_dag.py"
ASSETS = [f"tiltyard_{name}" for name in ("deployed", "scored", "compared", "promoted", "deactivated")]
# Greedy models with the same weights tie every battle. Sixteen ties pass at this margin, and not at the default one.
PASSES = {"margin": 400}
LISTENER = """
from airflow.sdk import DAG, Asset, task

with DAG("listener", schedule=[Asset("tiltyard_deactivated")], is_paused_upon_creation=False):
    @task
    def hear(triggering_asset_events):
        return [event.extra["submission_id"] for event in triggering_asset_events[Asset("tiltyard_deactivated")]]
    hear()
"""
NIGHTLY = """
from datetime import UTC, datetime
from airflow.sdk import DAG
from tiltyard.operators import TiltyardPromoteOperator, TiltyardSubmitOperator

with DAG("nightly", schedule="@once", start_date=datetime(2026, 1, 1, tzinfo=UTC), is_paused_upon_creation=False):
    submit = TiltyardSubmitOperator(
        task_id="submit", request={"model_repo": MODEL, "labels": {"dag": "{{ dag.dag_id }}"}}, until="deployed",
        deferrable=False,
    )
    TiltyardPromoteOperator(
        task_id="canary", submission_id=submit.output, share="0.5", watch_minutes=600, fail_on_reject=True
    )
"""


class DagRun:
    def __init__(self, api, dag, run_id):
        self.api, self.path = api, f"/api/v2/dags/{dag}/dagRuns/{run_id}"

    @classmethod
    def trigger(cls, api, dag, conf):
        await_dag(api, dag)
        body = {"dag_run_id": uuid.uuid4().hex, "logical_date": None, "conf": conf}
        answer = api.post(f"/api/v2/dags/{dag}/dagRuns", json=body)
        assert answer.status_code == 200, answer.text
        return cls(api, dag, body["dag_run_id"])

    def get(self, below=""):
        return self.api.get(f"{self.path}{below}").raise_for_status().json()

    def states(self):
        return {each["task_id"]: each["state"] for each in self.get("/taskInstances")["task_instances"]}

    def await_task(self, task, state):
        until(lambda: self.states().get(task) == state or self.has_ended(), 600, pause=1)
        assert self.states()[task] == state, self.logs()

    def has_ended(self):
        return self.get()["state"] in ("success", "failed")

    def outcome(self):
        until(self.has_ended, 600, pause=1)
        return self.get()["state"], self.states()

    def answer(self, option):
        self.await_task("approve", "awaiting_input")
        time.sleep(FIRST_LOOK_SECONDS)  # as a person would, since a quicker answer meets the same race in Airflow
        asked = self.get("/taskInstances/approve/-1/hitlDetails")
        answer = {"chosen_options": [option], "params_input": {}}
        self.api.patch(f"{self.path}/taskInstances/approve/-1/hitlDetails", json=answer).raise_for_status()
        return asked

    def result(self, task):
        return self.get(f"/taskInstances/{task}/xcomEntries/return_value")["value"]

    def link(self, task):
        return self.get(f"/taskInstances/{task}/links")["extra_links"]["Tiltyard"]

    def logs(self):
        failed = [task for task, state in self.states().items() if state in ("failed", "up_for_retry")]
        return str([self.get(f"/taskInstances/{task}/logs/1")["content"][-6:] for task in failed])


def await_dag(api, dag):
    until(lambda: api.get(f"/api/v2/dags/{dag}").is_success, 300, pause=1)


def runs_of(api, dag):
    found = api.get(f"/api/v2/dags/{dag}/dagRuns").json().get("dag_runs", [])
    return [DagRun(api, dag, each["dag_run_id"]) for each in found]


def events(tiltyard, submission):
    """Each asset's events about it."""

    def latest():
        # Airflow answers 500 while a run that an event has created is still queued.
        answer = tiltyard.api.get("/api/v2/assets/events", params={"order_by": "-timestamp", "limit": 100})
        return answer.is_success and answer.json()["asset_events"]

    found = until(latest, 120, pause=1)
    assert all("submission_id" in each["extra"] for each in found if each["name"] in ASSETS)
    about = [each for each in reversed(found) if each["extra"].get("submission_id") == submission]
    return {name: extras for name in ASSETS if (extras := [each["extra"] for each in about if each["name"] == name])}


def history(tiltyard):
    return [(move["action"], move["actor"], move["share"]) for move in production(tiltyard)["history"]]


def production(tiltyard):
    return next(each for each in tiltyard.api.get("/tiltyard/api/aliases").json() if each["alias"] == "production")


@pytest.fixture(scope="module")
def release(tiltyard, tiny_reward, tmp_path_factory):
    """The example's conf, on a platform that has a model in production and a data set."""
    folder = tmp_path_factory.mktemp("team")
    model = tiny_models.causal(folder / "checkpoint")
    rows = [{"messages": [{"role": "user", "content": f"Question {number}?"}]} for number in range(16)]
    (folder / "chats.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    shutil.copy(EXAMPLE, tiltyard.home / "dags")
    (tiltyard.home / "dags" / "listener.py").write_text(LISTENER)
    settings = {"family_friendly_threshold": 1e-9, "battle_judge": str(tiny_reward)}
    with tiltyard.scores_paused(but="family_friendly"), tiltyard.configured(**settings):
        with (tiltyard.home / "tiltyard.toml").open("a") as file:
            file.write("[request_defaults]\ntemperature = 0\nmax_output_tokens = 8\n")
        try:
            tiltyard("datasets", "add", "support", folder / "chats.jsonl")
            tiltyard("promote", tiltyard("submit", model, "--wait", "deployed")["submission_id"])
            yield {"checkpoint": str(model), "dataset": "support", "battles": 16, "canary_minutes": 0.01}
        finally:
            tiltyard.api.patch("/api/v2/dags/listener", json={"is_paused": True})
            for file in (tiltyard.home / "dags").glob("*.py"):
                file.unlink()
            tiltyard.command("unalias", "production")
            tiltyard.command("datasets", "remove", "support")
            for record in tiltyard("list", "--search", "checkpoint_v"):
                tiltyard.command("teardown", record["submission_id"])
    tiltyard.await_idle()


def test_the_example_releases_a_checkpoint_that_passes(tiltyard, release):
    run = DagRun.trigger(tiltyard.api, "release_checkpoint", release | PASSES)
    run.await_task("compare", "deferred")
    asked = run.answer("Approve")
    state, tasks = run.outcome()
    assert (state, tasks["promote"], tasks["deactivate"]) == ("success", "success", "skipped"), run.logs()

    new, verdict, actor = run.result("submit"), run.result("compare"), "dag:release_checkpoint for admin"
    assert (verdict["verdict"], verdict["passes"], verdict["dataset"]) == ("no_worse", True, "support")
    assert new in asked["subject"] and verdict["reasons"][0] in asked["body"]
    assert production(tiltyard)["submission_id"] == new
    assert history(tiltyard)[-2:] == [("promote", actor, 0.1), ("promote", actor, None)]
    record = tiltyard.record(new)
    assert (record["developer_uid"], {event["actor"] for event in record["events"]}) == ("admin", {actor})
    for task, shown in {"submit": new, "compare": "no_worse", "promote": new}.items():
        assert run.link(task).startswith(f"{tiltyard.url}/tiltyard/")
        assert shown in tiltyard.api.get(run.link(task)).raise_for_status().text.replace("no worse", "no_worse")

    sent = events(tiltyard, new)
    assert [len(sent[f"tiltyard_{name}"]) for name in ("deployed", "compared")] == [1, 1]
    assert [(each["alias"], each["share"]) for each in sent["tiltyard_promoted"]] == [
        ("production", 0.1),
        ("production", 1),
    ]


def test_the_example_deactivates_a_checkpoint_that_does_not_pass(tiltyard, release):
    before = production(tiltyard)["submission_id"]
    run = DagRun.trigger(tiltyard.api, "release_checkpoint", release)
    state, tasks = run.outcome()
    skipped = dict.fromkeys(("compare", "approve", "canary", "promote"), "skipped")
    assert (state, tasks) == ("success", {"submit": "success", **skipped, "deactivate": "success"}), run.logs()

    loser = run.result("submit")
    assert (run.result("compare")["verdict"], tiltyard.record(loser)["status"]) == ("undecided", "inactive")
    assert production(tiltyard)["submission_id"] == before
    sent = events(tiltyard, loser)
    assert [each["passes"] for each in sent["tiltyard_compared"]] == [False]
    assert [each["actor"] for each in sent["tiltyard_deactivated"]] == ["dag:release_checkpoint for admin"]
    [heard] = until(lambda: runs_of(tiltyard.api, "listener"), 120, pause=1)
    with closing(sqlite3.connect(tiltyard.home / "records.db", timeout=60)) as db:
        unsent = "SELECT 1 FROM notices WHERE document ->> 'asset' IS NOT NULL AND document LIKE ?"
        until(lambda: not db.execute(unsent, [f'%"{loser}"%']).fetchall())  # or reconcile would send them again
    assert (heard.outcome()[0], heard.result("hear")) == ("success", [loser])


def test_a_scheduled_dag_acts_in_its_own_name_and_fails_when_its_canary_is_rolled_back(tiltyard, release):
    file = tiltyard.home / "dags" / "nightly.py"
    file.write_text("from airflow.sdk import DAG\nraise ValueError('a mistake')\n")
    until(lambda: tiltyard.api.get("/api/v2/importErrors").json()["import_errors"], 120, pause=1)
    assert tiltyard("up")["url"] == tiltyard.url
    file.write_text(NIGHTLY.replace("MODEL", repr(release["checkpoint"])))

    [run] = until(lambda: runs_of(tiltyard.api, "nightly"), 300, pause=1)
    canary = until(lambda: production(tiltyard)["canary"] or run.has_ended(), 600, pause=1)
    record = tiltyard.record(run.result("submit"))
    assert (record["developer_uid"], record["labels"]) == ("dag:nightly", {"dag": "nightly"})
    assert (canary["submission_id"], history(tiltyard)[-1]) == (
        record["submission_id"],
        ("promote", "dag:nightly", 0.5),
    )
    tiltyard("rollback")
    assert run.outcome() == ("failed", {"submit": "success", "canary": "failed"})
    assert "is no longer the canary, after a rollback by admin" in run.logs()


def test_the_example_runs_from_a_second_airflow(tiltyard, release, tmp_path):
    (tmp_path / "dags").mkdir()
    shutil.copy(EXAMPLE, tmp_path / "dags")
    with second_airflow(tmp_path) as api:
        unconnected = DagRun.trigger(api, "release_checkpoint", release)
        assert unconnected.outcome()[0] == "failed"
        assert "Add the Connection tiltyard_default" in unconnected.logs()
        assert "tiltyard" in {each["package_name"] for each in api.get("/api/v2/providers").json()["providers"]}

        assert [plugin["external_views"] for plugin in api.get("/api/v2/plugins").json()["plugins"]] == [[]]

        login = {"host": tiltyard.url, "login": "admin", "password": tiltyard.password()}
        connection = {"connection_id": "tiltyard_default", "conn_type": "tiltyard"} | login
        api.post("/api/v2/connections", json=connection).raise_for_status()
        approved = DagRun.trigger(api, "release_checkpoint", release | PASSES)
        approved.answer("Approve")
        assert approved.outcome()[1]["promote"] == "success", approved.logs()
        assert approved.link("submit") == f"{tiltyard.url}/tiltyard/submissions/{approved.result('submit')}"

        rejected = DagRun.trigger(api, "release_checkpoint", release | PASSES)
        rejected.answer("Reject")
        assert rejected.outcome()[1]["deactivate"] == "success", rejected.logs()
        assert tiltyard.record(rejected.result("submit"))["status"] == "inactive"
        assert production(tiltyard)["submission_id"] == approved.result("submit")
    assert history(tiltyard)[-1] == ("promote", "dag:release_checkpoint for admin", None)
    assert not (tmp_path / "no-home").exists()
    assert not any(tiltyard.password() in log.read_text() for log in tmp_path.rglob("*.log"))
