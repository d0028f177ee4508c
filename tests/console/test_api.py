import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from anyio import to_thread

from tests.support.stand_in_models import reply_with
from tests.support.waiting import until
from tiltyard.console.context import MODEL_THREADS
from tiltyard.errors import RequestFailed, TransientError
from tiltyard.pipeline.rights import Forbidden
from tiltyard.pipeline.rollout.admit import admit
from tiltyard.records import traffic


def said(message):
    return {"chat_history": [{"sender": "user", "message": message}]}


def test_submitting_registers_the_record_and_starts_its_run_as_the_caller(console, yard):
    client = console.client("developer")
    started = client.post("api/models/submit", json={"model_repo": str(yard.model), "top_k": 5}).json()
    [run] = console.airflow.runs
    assert (run.user, run.run_id) == ("developer", started["run_id"])
    assert client.get("api/models/").json() == {started["submission_id"]: "pending"}
    assert admit(yard.platform, run) == started["submission_id"]
    record = client.get(f"api/runs/{run.run_id}").json()
    assert (record["developer_uid"], record["generation_params"]["top_k"]) == ("developer", 5)
    assert "internal" not in record
    assert record["logs"][-1]["entry"].startswith("Admitted")

    client.post(f"api/models/{record['submission_id']}/resubmit", json={"best_of": 2})
    assert console.airflow.runs[1].conf["generation_params"] == {"top_k": 5, "best_of": 2}


def test_a_run_that_cannot_start_leaves_no_pending_record(console):
    console.airflow.outage = TransientError("Airflow is down")
    client = console.client("developer")
    assert client.post("api/models/submit", json={"model_repo": "org/model"}).status_code == 503
    assert client.get("api/models/org-model_v1").json()["failure_reason"] == "start: Airflow is down"


def test_a_request_that_is_sent_again_with_its_key_makes_one_submission(console, yard):
    def submit(user, key, **fields):
        body, headers = {"model_repo": str(yard.model)} | fields, {"Idempotency-Key": key}
        return console.client(user).post("api/models/submit", json=body, headers=headers).json()["submission_id"]

    ids = [submit("owner", "a"), submit("owner", "a"), submit("owner", "b"), submit("admin", "a")]
    assert [name[-1] for name in [*ids, submit("owner", "a", top_k=5)]] == ["1", "1", "2", "3", "4"]
    assert len(console.airflow.runs) == 4
    assert set(console.client("owner").get("api/models/").json().values()) == {"pending"}


def test_one_key_starts_each_action_once(console, yard):
    name, headers = yard.live().submission_id, {"Idempotency-Key": "a"}
    for action in ("protect", "protect", "deactivate"):
        assert console.client("owner").post(f"api/models/{name}/actions/{action}", headers=headers).is_success
    assert [run.conf["action"] for run in console.airflow.runs] == ["protect", "deactivate"]


def test_the_quota_holds_at_every_door(console, yard):
    yard.configure(live_quota=1)
    resting = yard.live(dedicated=True)
    yard.act(resting, "deactivate")
    yard.live()
    answer = console.client("owner").post("api/models/submit", json={"model_repo": "/absent/model"})
    assert (answer.status_code, "the quota is 1" in answer.json()["error"]) == (403, True)
    for door in (lambda: yard.admitted(dedicated=True), lambda: yard.act(resting, "redeploy")):
        with pytest.raises(Forbidden, match="quota"):
            door()
    yard.live("admin"), yard.live("admin")


def test_rights(console, yard):
    action = f"api/models/{yard.live().submission_id}/actions/protect"
    users = ["outsider", "viewer", "developer", "owner", "admin"]
    assert [console.client(user).post(action).status_code for user in users] == [403, 403, 403, 200, 200]
    assert [console.client(user).post("api/sweep", json={}).status_code for user in users] == [403] * 4 + [200]
    assert [console.client(user).get("api/leaderboard").status_code for user in users] == [403] + [200] * 4
    assert console.client("viewer").post("api/models/submit", json={"model_repo": "org/model"}).status_code == 403
    assert console.client("owner").post("api/battles/import", content="left,right,winner").status_code == 403
    assert [run.user for run in console.airflow.runs] == ["owner", "admin", "admin"]


def test_the_cookie_alone_changes_nothing(console, yard):
    model, browser = f"api/models/{yard.live().submission_id}", console.client("owner", cookie=True)
    assert browser.get(model).status_code == 200
    assert browser.get(f"{model}/deactivate", headers={"X-Tiltyard": "1"}).status_code == 403
    assert browser.post(f"{model}/actions/deactivate").status_code == 403
    assert console.airflow.runs == []
    assert browser.post(f"{model}/actions/deactivate", headers={"X-Tiltyard": "1"}).status_code == 200
    assert console.client().get(f"{model}/teardown", headers={"developer_key": "owner"}).status_code == 200


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "message"),
    [
        ("GET", "api/models/absent_v1", None, 404, "no submission"),
        ("GET", "api/models/%00", None, 404, "no submission"),
        ("GET", "api/submissions?sort=luck", None, 422, "sort"),
        ("POST", "api/models/submit", '{"model_repo": "a/b", "topk": 1}', 422, "did you mean 'top_k'"),
        ("POST", "api/models/submit", '{"model_repo": "a/b", "bot_template": "\\ud800"}', 422, "bot_template"),
        ("POST", "api/models/submit", "{", 422, "JSON"),
        ("POST", "api/models/submit", " " * 2_000_001, 413, "larger than"),
        ("POST", "api/battles", "{}", 422, "two live models"),
        ("POST", "api/feedback/absent_v1", '{"conversation_id": "c"}', 422, "thumbs_up"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_a_cause(console, method, path, body, status, message):
    answer = console.client("admin").request(method, path, content=body, headers={"Content-Type": "application/json"})
    assert (answer.status_code, message in answer.json()["error"]) == (status, True), answer.text


def test_chats_count_as_usage(console, yard):
    model = yard.live().submission_id
    answers = [console.client("viewer").post(f"api/models/{model}/chat", json=said(text)) for text in ("hi", "fail")]
    assert (answers[0].json()["model_output"], answers[1].status_code) == ("You said hi", 503)
    with yard.platform.db.read() as db:
        usage = traffic.usage(db, model)
    assert (usage.requests, usage.errors, usage.latency_p50 > 0) == (2, 1, True)


def test_slow_models_take_none_of_the_threads_that_airflow_uses(console, yard, monkeypatch):
    model, answered, waiting = yard.live().submission_id, threading.Event(), []

    async def stall(route, body, say):
        waiting.append(body)
        while not answered.is_set():
            await asyncio.sleep(0.05)
        raise RequestFailed("too slow")

    reply_with(monkeypatch, stall)
    with console.client("viewer") as client, ThreadPoolExecutor(50) as pool:
        try:
            chats = [pool.submit(client.post, f"api/models/{model}/chat", json=said("hi")) for _ in range(50)]
            until(lambda: len(waiting) == MODEL_THREADS)
            assert client.portal.call(lambda: to_thread.current_default_thread_limiter().borrowed_tokens) == 0
            assert client.get("api/me").json()["name"] == "viewer"
        finally:
            answered.set()
        assert {chat.result().status_code for chat in chats} == {503}


def test_a_battle_hides_its_names_until_its_one_vote(console, yard):
    names = {yard.live().submission_id for _ in range(2)}
    client = console.client("viewer")
    battle = client.post("api/battles", json=said("hi\0"))
    assert not any(name in battle.text for name in names)
    assert client.get("api/preferences?whole=true").text == ""
    vote = f"api/battles/{battle.json()['battle_id']}/vote"
    reveal = client.post(vote, json={"winner": "left"}).json()
    assert {reveal["left"], reveal["right"]} == names
    assert client.post(vote, json={"winner": "right"}).status_code == 409
    client = console.client("admin")
    [line] = client.get("api/preferences", params={"submission_id": reveal["left"], "whole": True}).text.splitlines()
    assert (json.loads(line)["left_reply"], json.loads(line)["voter"]) == ("You said hi\0", "viewer")
    assert client.get("api/preferences").text == "", "two identical replies are nothing to train on"
    assert console.client("admin").post("api/battles/import", content=line).json() == {"imported": 0, "skipped": 1}


def test_feedback_merges_by_conversation_and_keeps_private_texts_for_operators(console, yard):
    path, viewer = f"api/feedback/{yard.live().submission_id}", console.client("viewer")
    first = {"conversation_id": "1", "text": "secret", "messages": [{"sender": "user", "message": "secret"}]}
    for body in (
        first | {"thumbs_up": False},
        {"conversation_id": "1", "thumbs_up": True},
        {"conversation_id": "1", "appropriate": True},
    ):
        viewer.post(path, json=body)
    totals = viewer.post(path, json={"conversation_id": "2", "appropriate": False}).json()
    assert totals == {"thumbs_up": 1, "thumbs_down": 0, "propriety_score": 0.5, "propriety_total_count": 2}
    [entry] = console.client("admin").get(path).json()["feedback"].values()
    assert (entry["text"], entry["messages"][0]["content"]) == ("secret", "secret")
    assert "secret" not in console.client("owner").get(path).text


def test_listing_searches_filters_sorts_and_pages(console, yard):
    for name, experiment in (("b 100%", "one"), ("A", "one"), ("c", "two")):
        yard.live(model_name=name, experiment=experiment)
    yard.admitted(model_name="pending")

    def names(**query):
        return [
            record["model_name"]
            for record in console.client("viewer").get("api/submissions", params=query).json()["records"]
        ]

    assert names(sort="name", order="asc", status="live") == ["A", "b 100%", "c"]
    assert names(sort="name", experiment="one", page_size=1, page=2) == ["A"]
    assert names(search="%") == ["b 100%"]
    assert names(end_date="2000-01-01") == []
    assert len(console.client("viewer").get("api/leaderboard").json()) == 3


def test_the_preview_and_the_openapi_document(console):
    client = console.client("viewer")
    preview = client.post(
        "api/preview", json={"request": {"formatter": "vicuna"}, "chat": {"memory": "M"} | said("hi")}
    )
    assert preview.json()["model_input"] == "### Instruction:\nM\n### Input:\n\nUser: hi\n### Response:\nBot:"
    assert "/api/models/submit" in client.get("api/openapi.json").json()["paths"]


def test_openais_messages_are_the_conversation(console, yard):
    first, _ = yard.live(), yard.live(top_k=5)
    client, body = console.client("viewer"), {"messages": [{"role": "user", "content": "hi"}]}
    assert client.post(f"api/models/{first.submission_id}/chat", json=body).json()["model_output"] == "You said hi"
    assert client.post("api/battles", json=body).json()["left_reply"] == "You said hi"
    for route in (f"api/models/{first.submission_id}/chat", "api/battles"):
        refusal = client.post(route, json=body | {"temperature": 0.1})
        assert refusal.status_code == 422 and "not supported: temperature" in refusal.json()["error"]


def test_a_preview_warns_of_a_misspelt_placeholder(console):
    body = {"request": {"bot_template": "{message} {botname}"}, "chat": said("hi")}
    [warning] = console.client("viewer").post("api/preview", json=body).json()["warnings"]
    assert "did you mean {bot_name}?" in warning


def test_labels_can_be_searched(console, yard):
    ids = [yard.admitted(labels=labels).submission_id for labels in ({"run": "a_1", "step": 500}, {"run": "ab1"}, {})]

    def found(**query):
        page = console.client("viewer").get("api/submissions", params=query).json()
        return sorted(record["submission_id"] for record in page["records"])

    assert (found(label="run"), found(label="step=500"), found(search="A_1")) == (ids[:2], ids[:1], ids[:1])
    assert found(label="run=a") == found(label="run=A_1") == found(label="ste") == []


def test_a_vote_shows_on_the_next_leaderboard(console, yard):
    yard.live(), yard.live(top_k=5)
    client = console.client("viewer")
    battle = client.post("api/battles", json=said("hi")).json()["battle_id"]
    client.post(f"api/battles/{battle}/vote", json={"winner": "tie"})
    found = until(lambda: [each for each in client.get("api/leaderboard").json().values() if each["num_battles"]])
    assert [(each["why_unranked"], bool(each["rated_at"])) for each in found] == [
        ("it has 1 of the 20 battles that a rank needs", True)
    ] * 2


def test_only_operators_run_the_gateway(console, yard):
    model = yard.live().submission_id
    for method, route, body in [
        ("POST", "keys", {"name": "app"}),
        ("GET", "keys", None),
        ("POST", "keys/app/revoke", None),
        ("GET", "completions", None),
        ("POST", "battles/set-aside", {"key": "app"}),
        ("POST", "battles/reinstate", {"key": "app"}),
        ("POST", "forget", {"user": "ann"}),
        ("POST", "lifecycle", {"action": "promote", "submission_id": model}),
        ("POST", f"models/{model}/actions/promote", None),
    ]:
        answers = [console.client(user).request(method, f"api/{route}", json=body) for user in ("owner", "admin")]
        assert [answer.status_code for answer in answers] == [403, 200], route
