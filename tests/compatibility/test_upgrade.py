"""A whole home, written by the released code itself under its own scheduler, and then taken over by this code."""

import copy
import subprocess
from pathlib import Path

import pytest

from tests.admission.repos import edit
from tests.compatibility.test_releases import assert_holds
from tests.support.chat_templates import chat_model
from tests.support.installation import Installation
from tests.support.waiting import until
from tiltyard.records import claims
from tiltyard.records.database import Database

COMMITS = {"0.1.0": "6c4df17", "0.2.0": "3f136de"}
# These change when a server is started again.
PASSING_FIELDS = {"endpoint", "cost"}
MARK = "zebedee"


@pytest.fixture(scope="module", params=[pytest.param("0.1.0", marks=pytest.mark.slow), "0.2.0"])
def released_code(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(f"{request.param}-")
    export = ["git", "-C", Path(__file__).parents[2], "archive", COMMITS[request.param], "include", "dags"]
    if (done := subprocess.run(export, capture_output=True, timeout=60)).returncode:
        pytest.skip(f"this checkout lacks the commit of {request.param}")
    subprocess.run(["tar", "--extract", "--directory", folder], input=done.stdout, check=True, timeout=60)
    # The old code runs in this environment, where Airflow follows an entry point that came after it.
    empty = {"package-name": "tiltyard", "name": "Tiltyard", "description": ""}
    (folder / "include" / "tiltyard" / "provider_info.py").write_text(f"get_provider_info = {empty!r}.copy\n")
    return folder / "include"


@pytest.fixture
def new(tmp_path, database_url):
    settings = {"memory_gb": 20, "reconcile_minutes": 0, "reconcile_grace_seconds": 0, "sweep_schedule": ""}
    installation = Installation(tmp_path / "home", database_url=database_url, **settings)
    try:
        yield installation
    finally:
        installation("down")


@pytest.fixture
def old(new, released_code):
    installation = copy.copy(new)
    installation.environment = new.environment | {"PYTHONPATH": str(released_code)}
    return installation


def what_users_see(tiltyard, submission):
    record = {name: value for name, value in tiltyard("show", submission).items() if name not in PASSING_FIELDS}
    votes = tiltyard.command("battles", "export", "--whole").stdout
    return {"record": record, "log": tiltyard("logs", submission), "votes": votes}


@pytest.fixture
def model(tmp_path):
    """With a chat template and sampling advice, which the old releases did not use."""
    folder = chat_model(tmp_path / "model", "qwen2")
    edit(folder / "generation_config.json", repetition_penalty=5, stop_strings=["e"])
    return folder


@pytest.mark.parametrize("database_url", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True)
def test_a_home_with_a_live_model_and_a_run_in_flight(old, new, released_code, database_url, model, tmp_path):
    old("up")
    [location] = {dag["fileloc"] for dag in old.api.get("/api/v2/dags").json()["dags"] if "submission" in dag["dag_id"]}
    assert Path(location).is_relative_to(released_code.parent)
    old.pause_scores()
    brief = ("--set", "temperature=0", "--set", "max_output_tokens=8")
    templated = ("--set", "formatter=chat_template") if released_code.parent.name.startswith("0.2.0") else ()
    live = old("submit", model, *brief, *templated, "--wait", "deployed")["submission_id"]
    reply = old("chat", live, "--message", "Hello")
    in_flight = old("submit", model, *brief, "--set", "quantization=none", "--wait", "none")["submission_id"]
    (votes := tmp_path / "votes.csv").write_text(f"left,right,winner\n{live},{in_flight},left\n")
    assert old("battles", "import", votes)["imported"] == 1
    until(lambda: len(old.servers()) == 2, 300)
    thumb = {"conversation_id": "c", "user_id": MARK, "thumbs_up": True, "text": MARK}
    old.api.post(f"/tiltyard/api/feedback/{live}", json=thumb).raise_for_status()
    old("down")
    assert old("show", in_flight)["status"] == "pending"
    before = what_users_see(old, live)

    assert_holds(what_users_see(new, live), before)
    new("up")
    assert MARK in new.api.get(f"/tiltyard/api/feedback/{live}").text
    assert new("forget", MARK) == {"forgotten": 1} and new.files_with(MARK) == []
    # 0.1.0 kept the start of a character that the reply's end had cut off.
    whole_characters = reply | {"model_output": reply["model_output"].removesuffix("\ufffd")}
    answer = new("chat", live, "--message", "Hello")
    assert answer in (reply, whole_characters)
    again = new("resubmit", live, "--wait", "deployed")
    assert again["generation_params"] == before["record"]["generation_params"]
    # The prompt is cached by now, which rounds the score differently.
    same = answer | {"model_name": again["submission_id"], "reward": pytest.approx(answer["reward"])}
    assert new("chat", again["submission_id"], "--message", "Hello") == same
    assert new("teardown", again["submission_id"])["status"] == "torndown"
    ended = new.await_rollout(in_flight)
    assert ended["status"] == "deployed" or ended["failure_reason"]

    for submission in (live, in_flight) if ended["status"] == "deployed" else (live,):
        assert new("teardown", submission)["status"] == "torndown"
    assert new.outcome(new.trigger("reconcile", {})) == "success"
    with (records := Database(database_url)).read() as db:
        assert (new.servers(), new.stored_files(), claims.find(db)) == ([], [], [])
    records.engine.dispose()
