"""Servers, clients and databases that fail."""

import http.client
import json
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from tests.support.databases import on_sqlite
from tests.support.gateways import HELLO, live_at, move_alias
from tests.support.waiting import until
from tiltyard.records import battles, traffic
from tiltyard.records.gateway import keys


def usage(yard):
    with yard.platform.db.read() as db:
        return keys.get(db, "app")


@on_sqlite
def test_a_failure_before_the_first_byte_is_tried_again_and_one_after_it_is_reported(yard, server, gateway):
    model = live_at(yard, f"{server.url}/a", replicas=2)
    for stream in (False, True):
        server.faults["a"] = ["drop", 503, 429, 500]
        assert "I am" in gateway.chat(model, stream=stream).raise_for_status().text
    assert server.asked["a"] == 10

    server.faults["a"] = ["break"]
    *_, last = gateway.chat(model, stream=True).text.strip().split("\n\n")
    assert "the reply is not whole" in json.loads(last.removeprefix("data: "))["error"]["message"]
    for status, expected in ((429, 429), (500, 503)):
        server.lasting_faults["a"] = status
        refusal = gateway.chat(model)
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (expected, "1") and "127." not in refusal.text
    until(lambda: (usage(yard).requests, usage(yard).errors) == (4, 2))


@on_sqlite
@pytest.mark.parametrize(("model", "stream"), [(0, False), (0, True), ("arena", False)])
def test_a_client_that_leaves_cancels_its_work(server, gateway, models, model, stream):
    server.lasting_faults.update(a=600.0, b=600.0)
    body = {"model": model or models[0], "messages": HELLO, "stream": stream}
    with closing(http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=60)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body), {"Authorization": f"Bearer {gateway.key}"})
        until(lambda: server.asked.total() == (2 if model else 1))
    until(lambda: server.cancelled == server.asked)


@on_sqlite
def test_an_alias_falls_back_and_says_so(yard, server, start_gateway, models):
    gateway = start_gateway(request_timeout_seconds=8)
    for model in models:
        move_alias(yard, "promote", model)
    gateway.catch_up()
    assert "fallback_from" not in gateway.chat("production").json()
    for fault in ("drop", 410, 600.0):
        server.lasting_faults["b"] = fault
        answer = gateway.chat("production")
        assert [answer.json()["model"], answer.json()["fallback_from"]] == models
        assert answer.headers["X-Tiltyard-Fallback-From"] == models[1]


@on_sqlite
def test_blends_answer_through_their_members(yard, server, gateway, models):
    blend, best = (
        yard.live(submission_type=kind, submissions=["a", "b"]).submission_id for kind in ("blend", "reward_blend")
    )
    answers = [gateway.chat(blend).json() for _ in range(30)]
    assert {(each["model"], each["choices"][0]["message"]["content"]) for each in answers} == {
        (blend, "I am a"),
        (blend, "I am b"),
    }
    server.rewards["b"] = 1
    assert '"content":"I am b"' in gateway.chat(best, stream=True).text


@on_sqlite
def test_sigterm_lets_open_chats_finish_and_stores_them(yard, server, gateway, models):
    server.lasting_faults["a"] = 1.0
    with ThreadPoolExecutor(2) as pool:
        chats = [pool.submit(gateway.chat, models[0], stream=stream) for stream in (False, True)]
        until(lambda: server.asked["a"] == 2, pause=0.01)
        assert gateway.stop() == 0
    assert "I am a" in chats[0].result().text and chats[1].result().text.endswith("data: [DONE]\n\n")
    assert (usage(yard).requests, usage(yard).completion_tokens) == (2, 6)


@contextmanager
def database_away(yard, request):
    if not yard.platform.db.is_sqlite:
        with request.getfixturevalue("postgres_server").process.stopped():
            yield
        return
    with closing(sqlite3.connect(yard.platform.db.url.database, timeout=60)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        yield


def test_chats_go_on_without_the_database_and_are_then_all_there_once(yard, gateway, models, request):
    move_alias(yard, "promote", models[0])
    gateway.catch_up()
    with database_away(yard, request):
        battle = gateway.chat("arena")
        assert {gateway.answerer("production") for _ in range(20)} == {models[0]}
        assert gateway.feedback(battle, chosen=1).status_code == 503
        assert gateway.client.get("/health").is_success
    until(lambda: gateway.feedback(battle, chosen=1).is_success)
    until(lambda: usage(yard).requests >= 21)
    gateway.stop(signal.SIGKILL)
    with yard.platform.db.read() as db:
        assert [each.winner for each in battles.voted(db)] == ["right"]
        assert [traffic.usage(db, model).requests for model in models] == [21, 1]
    assert (usage(yard).requests, usage(yard).prompt_tokens) == (21, 22 * 7)
