"""The client on this machine's records, with the console in its own process and no Airflow."""

import json
import subprocess
import sys
import time

import pytest
from a2wsgi.asgi import AsyncEvent

from tests.support.installation import Installation
from tests.support.stand_in_models import last_message, reply_with
from tiltyard.api_client.local import LocalApi
from tiltyard.console import guard
from tiltyard.errors import InputError, TransientError
from tiltyard.records import listing
from tiltyard.submission.chat import ChatRequest


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path / 'records.db'}"


@pytest.fixture
def api(yard):
    yard.configure(operators=[])
    return LocalApi(yard.platform.settings, lambda platform: pytest.fail("the platform was started"))


def test_the_machines_owner_is_an_operator_whatever_the_setting_says(api):
    api.create_key("app")
    assert [key.name for key in api.list_keys()] == ["app"]
    assert api.me().is_operator


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda api: api.create_key("two words"), "name: must start with a letter"),
        (lambda api: api.create_key("app", rate_limit=float("nan")), "rate_limit"),
        (lambda api: api.revoke_key("../forget"), "name: must start with a letter"),
        (lambda api: api.update_key("../forget", guard=True), "name: must start with a letter"),
        (lambda api: api.forget(""), "user"),
        (lambda api: api.forget("Zo\udceb"), "user"),
        (lambda api: api.set_aside({"voter": None, "key": None}, undo=True), "voter"),
    ],
)
def test_bad_input_is_refused_in_words(api, call, message):
    with pytest.raises(InputError, match=message):
        call(api)


def test_a_vote_file_of_any_size_is_imported_and_rated(yard, api, tmp_path, monkeypatch):
    left, right = yard.live().submission_id, yard.live().submission_id
    (votes := tmp_path / "votes.csv").write_text("left,right,winner\n" + f"{left},{right},right\n" * 300)
    monkeypatch.setattr(guard, "MAX_IMPORT_BYTES", 10)
    assert api.import_votes(votes, limit_bytes=10) == {"imported": 300, "skipped": 0}
    assert len(list(api.preferences(None, None, whole=True))) == 300
    assert [json.loads(text)["submission_id"] for text in api.leaderboard_json()] == [right, left]


def test_edits_that_cannot_work_do_not_start_the_platform(yard, api):
    with pytest.raises(InputError, match="best_of"):
        api.resubmit(yard.live().submission_id, {"best_of": 99})


def test_a_log_is_read_from_where_it_was_left(yard, api):
    _, log = api.record_and_log(name := yard.live().submission_id)
    assert api.record_and_log(name, skip=2)[1] == log[2:] != []


def test_a_model_that_does_not_answer_is_put_down_to_the_stopped_platform(yard, api, monkeypatch):
    async def write(route, body, say):
        if last_message(body) == "fail":
            raise TransientError("the server is down")
        return "Hello"

    def chat(text):
        return api.chat(name, ChatRequest(chat_history=[{"sender": "user", "message": text}]))

    reply_with(monkeypatch, write)
    name = yard.live().submission_id
    assert chat("Hi").model_output == "Hello"
    with pytest.raises(TransientError, match="start it with `tiltyard up`"):
        chat("fail")


@pytest.mark.parametrize("fault", [TransientError("the database is away"), ZeroDivisionError("a bug")])
def test_a_fault_halfway_through_a_list_is_raised_as_it_is(api, monkeypatch, fault):
    def batches(database, query):
        yield {str(number): '{"name": "a\N{LINE SEPARATOR}b"}' for number in range(1000)}
        raise fault

    def wake_and_lag(event, message):
        """On a busy machine the console may have ended before its caller's thread runs again."""
        wake(event, message)
        time.sleep(0.1)

    wake = AsyncEvent.set
    monkeypatch.setattr(AsyncEvent, "set", wake_and_lag)
    monkeypatch.setattr(listing, "json_batches", batches)
    lines = api.records_json()
    assert json.loads(next(lines)) == {"name": "a\N{LINE SEPARATOR}b"}
    with pytest.raises(type(fault), match=str(fault)):
        list(lines)


def test_reading_records_imports_nothing_slow(yard, tmp_path):
    name = yard.live().submission_id
    script = f"""
import sys
from tiltyard.cli.app import app
for command in (["list"], ["show", "{name}"], ["logs", "{name}"], ["keys", "list"]):
    app(command, standalone_mode=False)
print(*sys.modules)
"""
    environment = Installation(tmp_path).environment
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert not {"airflow", "numpy", "scipy", "huggingface_hub", "torch"} & set(done.stdout.splitlines()[-1].split())


def test_a_check_makes_no_records(tmp_path):
    assert not Installation(home := tmp_path / "new")("check", tmp_path / "absent", code=2)["ok"]
    assert not (home / "records.db").exists()
