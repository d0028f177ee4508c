"""The traffic of 0.2.0, in the rows that it wrote for it."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.compatibility.test_releases import RELEASES
from tests.support.databases import on_sqlite
from tests.support.gateways import all_rows
from tiltyard.admin import copying
from tiltyard.admin.backup import back_up
from tiltyard.admin.restore import restore
from tiltyard.local import old_examples
from tiltyard.pipeline import app_users
from tiltyard.pipeline.app_users import AppUser
from tiltyard.pipeline.platform import Platform
from tiltyard.records import battles, submissions, tables, traffic
from tiltyard.records.gateway import completions, erasure
from tiltyard.settings import Settings
from tiltyard.submission.runs import now
from tiltyard.submission.votes.feedback import Feedback

MODEL, RIVAL, MARK = "tiny-llama_v1", "tiny-llama_v2", "zebedee"
TURNS = [{"role": role, "content": f"{MARK}\0 {number}"} for number, role in enumerate(["user", "assistant", "user"])]
CHATS = [{"user": MARK, "conversation_id": None, "messages": TURNS[:stop], "replies": ["Aye"]} for stop in (1, 3)]
FEEDBACK = {"conversation_id": f"{MARK}'s", "user_id": MARK, "thumbs_up": True, "text": MARK}
CONVERSATION = {"memory": "", "prompt": "", "chat_history": [{"sender": "user", "message": MARK}]}


def old_rows(voter):
    today, long_ago = now(), now() - timedelta(days=100)
    chat = {"timestamp": today, "key_name": "app", "voter": voter, "submission_id": MODEL, "outcome": "answered"}
    battle = {"left_id": MODEL, "right_id": RIVAL, "kind": "human", "winner": "left", "timestamp": today}
    texts = {"conversation": CONVERSATION, "left_reply": MARK, "right_reply": "Nay"}
    thumb = {"submission_id": MODEL, "timestamp": long_ago, "thumbs_up": True}
    yield "gateway_keys", {"name": "app", "secret_hash": "", "rate_limit": 1, "created_by": "", "created_at": today}
    for number, each in enumerate(CHATS):
        counts = {"prompt_tokens": 1, "completion_tokens": 1, "timestamp": today + timedelta(microseconds=number)}
        yield "completions", chat | counts | {"completion_id": str(number), "texts": each}
    yield "battles", battle | {"battle_id": "app", "key_name": "app", "voter": voter, "texts": texts | {"user": MARK}}
    yield "battles", battle | {"battle_id": "console", "voter": MARK, "timestamp": long_ago, "texts": texts}
    yield "feedback", thumb | {"sender": "admin", "conversation_id": f"{MARK}'s", "document": FEEDBACK}
    yield "feedback", thumb | {"sender": "", "conversation_id": "0", "document": {"conversation_id": "0"}}
    yield "feedback_totals", {"submission_id": MODEL, "document": {"thumbs_up": 2}}
    for source, example in (("the stored human votes", MARK), ("4 battles judged by a/b", "Ours")):
        document = {"reasons": [f"One is better: by {source}, the gap is"], "examples": [{"message": example}]}
        yield "studies", {"run_key": source, "kind": "Comparison", "submission_id": MODEL, "document": document}


@pytest.fixture
def old(tmp_path, database_url):
    platform = Platform(Settings(home=tmp_path, database_url=database_url))
    released = shutil.copyfile(RELEASES / "0.2.0" / "backup" / "records.db", tmp_path / "released.db")
    with copying.records_file(released) as source:
        voter = erasure.voter(source.installation_id(), "app", MARK)
        with source.append() as db:
            found = {table.name: table for table in copying.tables_in(db)}
            for name, row in old_rows(voter):
                db.execute(found[name].insert().values(row))
        copying.snapshot(source, platform.db)
    released.unlink()
    yield platform
    platform.db.engine.dispose()


@pytest.fixture(params=["home", "backup"])
def upgraded(request, old, tmp_path_factory):
    if request.param == "home":
        old.db.migrate()
        return old
    back_up(old, saved := tmp_path_factory.mktemp("backups") / "saved", with_artifacts=False)
    restore(platform := Platform(Settings(home=tmp_path_factory.mktemp("home"))), saved)
    return platform


def test_its_texts_are_whole_and_then_obey_forget(upgraded):
    app_users.expire_texts(upgraded)
    with upgraded.db.read() as db:
        assert [{name: row[name] for name in CHATS[0]} for row in completions.export(db)] == CHATS
        assert [(each.left_reply, each.user) for each in battles.voted(db)][-2:] == [(MARK, MARK), (MARK, None)]
        assert [each.document for each in traffic.thumbs_of(db, MODEL)] == [Feedback(**FEEDBACK)]
        assert [len(each["examples"]) for each in db.scalars(sa.select(tables.studies.c.document).order_by("id"))] == [
            0,
            1,
        ]
        stored = db.execute(tables.battles.select().filter_by(kind="judge").order_by("id")).all()
        keys = [each.conversation and each.conversation.key for each in battles.voted(db, kind="judge")]
        assert [row.conversation_key for row in stored] == keys and any(keys)
    assert app_users.forget(upgraded, AppUser(user=MARK)) == 4
    assert MARK not in all_rows(upgraded)
    assert not any(MARK.encode() in path.read_bytes() for path in upgraded.settings.home.glob("records.db*"))


@on_sqlite
def test_later_feedback_replaces_what_it_stored(old):
    old.db.migrate()
    with old.db.append() as db:
        traffic.add_feedback(db, MODEL, "admin", Feedback(conversation_id=f"{MARK}'s", thumbs_up=False))
        [stored], record = traffic.thumbs_of(db, MODEL), submissions.get(db, MODEL)
    assert (stored.document.text, record.thumbs_up, record.thumbs_down) == (MARK, 1, 1)


def test_airflows_copies_of_peoples_examples_are_dropped(tmp_path):
    reports = [json.dumps(row["document"]) for name, row in old_rows("") if name == "studies"]
    task_log = tmp_path / "airflow/logs/dag_id=tiltyard_compare/run_id=a/task_id=report/attempt=1.log"
    for log in (logs := [task_log, tmp_path / "logs/scheduler.log.1"]):
        log.parent.mkdir(parents=True)
        log.write_text("".join(f"Done. Returned value was: {report}\n" for report in reports))
    with closing(sqlite3.connect(tmp_path / "airflow/airflow.db", isolation_level=None)) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF; CREATE TABLE xcom (dag_id, value JSON)"
        )
        db.executemany("INSERT INTO xcom VALUES ('tiltyard_compare', ?)", [[report] for report in reports])
        old_examples.drop_once(tmp_path)
        assert [len(json.loads(value)["examples"]) for (value,) in db.execute("SELECT value FROM xcom")] == [0, 1]
        assert not any(MARK.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert all("Ours" in log.read_text() for log in logs)
