"""A chat's stream, from a real tiny server through the console's API."""

import json
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from fastapi import FastAPI, Response
from starlette.testclient import TestClient

from tests.support.databases import on_sqlite
from tests.support.login import StandInAirflow, mounted
from tiltyard.artifacts import checkpoint
from tiltyard.artifacts.location import open_store
from tiltyard.console.app import create_app
from tiltyard.records import submissions, traffic
from tiltyard.server.http import app as model_server
from tiltyard.server.metrics import Metrics
from tiltyard.server.roster import Roster
from tiltyard.server.spec import ServerSpec
from tiltyard.submission.chat import EVENT_STREAM, ChatAnswer

pytestmark = on_sqlite

CHAT = {"prompt": "A hut.", "chat_history": [{"sender": "user", "message": "Hello\u2028there"}]}
ANSWER = ChatAnswer(model_input="in", model_output="out", reward_input="", model_name="m")


@contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(30)


@pytest.fixture
def ask(yard):
    client = TestClient(mounted(create_app(yard.platform, StandInAirflow())))

    def ask(job, endpoint, accept=EVENT_STREAM):
        with yard.platform.db.write() as db:
            submissions.save(db, submissions.get(db, job.submission_id).replace(endpoint=endpoint))
        headers = {"Authorization": "Bearer viewer", "Accept": accept}
        return client.post(f"/tiltyard/api/models/{job.submission_id}/chat", json=CHAT, headers=headers)

    return ask


def events(answer):
    assert answer.headers["Content-Type"].startswith(EVENT_STREAM), answer.text
    return [json.loads(event.removeprefix("data: ")) for event in answer.text.split("\n\n")[:-1]]


def test_one_candidate_streams_and_ends_with_the_whole_answer(ask, yard, tmp_path):
    store, metrics = open_store(str(tmp_path / "served")), Metrics()
    checkpoint.seal(store, "m", [checkpoint.add_file(store, "m", path, path.name) for path in yard.model.iterdir()], {})
    greedy = {"max_output_tokens": 8, "temperature": 0, "stopping_words": []}
    spec = ServerSpec(name="m", store=store.url, artifact="m", generation_params=greedy)
    one, several = yard.live(**greedy), yard.live(best_of=2)
    with serving(model_server.create_app(metrics, Roster(spec, tmp_path / "scratch", metrics))) as endpoint:
        whole = ask(one, endpoint, f"application/json, {EVENT_STREAM}").json()
        *pieces, last = events(ask(one, endpoint))
        assert [[*event] for event in events(ask(several, endpoint))] == [["answer"]]
    assert len(pieces) > 1 and whole["model_output"].startswith("".join(piece["text"] for piece in pieces))
    assert last["answer"] | {"reward": None} == whole | {"reward": None}
    assert "A hut." in whole["model_input"]

    dead = ask(one, endpoint)
    assert (dead.status_code, "Errno" in dead.text) == (503, False)
    assert "at its address). A server that has stopped is started again within 5 min" in dead.json()["error"]
    with yard.platform.db.read() as db:
        usage = traffic.usage(db, one.submission_id)
    assert (usage.requests, usage.errors) == (3, 1)


def test_an_old_server_answers_whole_and_a_broken_stream_says_so(ask, yard):
    server, job = FastAPI(), yard.live(best_of=1)
    begun = 'data: {"text": "Hel"}\n\n'
    server.post("/old/chat")(lambda: ANSWER)
    server.post("/cut/chat")(lambda: Response(begun, media_type=EVENT_STREAM))
    server.post("/failed/chat")(lambda: Response(begun + 'data: {"error": "no memory"}\n\n', media_type=EVENT_STREAM))
    with serving(server) as url:
        assert events(ask(job, f"{url}/old")) == [{"answer": ANSWER.model_dump()}]
        for path, cause in (("cut", "before its answer was whole"), ("failed", "no memory")):
            first, last = events(ask(job, f"{url}/{path}"))
            assert first == {"text": "Hel"} and cause in last["error"]
