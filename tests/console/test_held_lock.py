"""While something holds the write lock."""

from concurrent.futures import ThreadPoolExecutor

from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from tests.support.login import mounted
from tests.support.waiting import until
from tiltyard.console.api import runs
from tiltyard.records import history, traffic

CHAT = {"chat_history": [{"sender": "user", "message": "Hi"}]}
AIRFLOWS_THREADS = 40


def test_chats_votes_feedback_and_log_lines_are_stored(console, yard):
    job, _ = yard.live(), yard.live()
    name, client = job.submission_id, console.client("owner")
    with yard.platform.db.write():
        assert client.post(f"api/models/{name}/chat", json=CHAT).status_code == 200
        battle = client.post("api/battles", json=CHAT).json()["battle_id"]
        assert client.post(f"api/battles/{battle}/vote", json={"winner": "left"}).json()["winner"] == "left"
        feedback = {"conversation_id": "c", "thumbs_up": True}
        assert client.post(f"api/feedback/{name}", json=feedback).json()["thumbs_up"] == 1
        job.note("deploy", "INFO", "a line")
    with yard.platform.db.read() as db:
        assert (traffic.usage(db, name).requests, history.log_of(db, name)[-1].entry) == (2, "a line")


def test_requests_that_wait_for_it_leave_airflow_its_threads_and_readers_their_connections(console, yard, monkeypatch):
    host, waiting, register = mounted(console.app), [], runs.register
    host.routes.append(Route("/airflows-own", lambda request: PlainTextResponse("answered")))
    monkeypatch.setattr(runs, "register", lambda *arguments: waiting.append(1) or register(*arguments))
    count = AIRFLOWS_THREADS + 5
    with TestClient(host, headers={"Authorization": "Bearer admin"}) as client, ThreadPoolExecutor(count) as pool:
        with yard.platform.db.write():
            body = {"model_repo": "org/model"}
            answers = [pool.submit(client.post, "/tiltyard/api/models/submit", json=body) for _ in range(count)]
            until(lambda: len(waiting) == count, 40)
            assert client.get("/airflows-own").text == "answered"
            assert client.get("/tiltyard/api/models/").json() == {}
        assert [answer.result(60).status_code for answer in answers] == [200] * count
