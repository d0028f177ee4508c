import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest
from fastapi.testclient import TestClient

from tiltyard.modeling.classifier import Classifier
from tiltyard.server.http.app import create_app
from tiltyard.server.http.exchange import MAX_BODY_BYTES
from tiltyard.server.metrics import Metrics
from tiltyard.server.spec import BUILT_IN_RANKER, PROBE_HEADER
from tiltyard.submission.chat import ChatAnswer
from tiltyard.submission.scores.measurements import Hardware

CHAT = {"memory": "M", "prompt": "P", "bot_name": "Ann", "chat_history": [{"sender": "user", "message": "Hello"}]}


def record_generations(client, monkeypatch):
    engine, calls = client.app.state.service.engine, []
    generate = engine.generate

    async def recorded(prompt_ids, sampling, listener, adapter):
        calls.append((prompt_ids, sampling, await generate(prompt_ids, sampling, listener, adapter)))
        return calls[-1][2]

    monkeypatch.setattr(engine, "generate", recorded)
    return calls


def test_chat_returns_the_reward_models_best(serve, tiny_reward, monkeypatch):
    client = serve(reward_artifact="reward", reward_formatter={"memory_template": "", "prompt_template": ""})
    calls = record_generations(client, monkeypatch)
    answer = ChatAnswer(**client.post("/chat", json=CHAT).json())
    assert answer.model_input == "Ann's Persona: M\n####\nP\n<START>\nUser: Hello\nAnn:"
    assert (answer.reward_input, answer.model_name) == ("User: Hello\nAnn:", "tiny_v1")
    [(_, _, candidates)] = calls
    scores = Classifier(tiny_reward).score([answer.reward_input + candidate.text for candidate in candidates])
    assert len(candidates) == 8 and answer.reward == pytest.approx(max(scores), abs=1e-5)
    assert answer.model_output == candidates[scores.index(max(scores))].text
    assert client.get("/info").json()["ranker"] == "reward"


def test_every_generation_parameter_reaches_the_engine(serve, monkeypatch):
    shared = {
        "temperature": 0.7,
        "top_p": 0.9,
        "min_p": 0.05,
        "top_k": 7,
        "presence_penalty": 0.3,
        "frequency_penalty": 0.4,
        "repetition_penalty": 1.2,
    }
    client = serve(generation_params=shared | {"best_of": 3, "max_output_tokens": 5, "stopping_words": ["You:"]})
    calls = record_generations(client, monkeypatch)
    client.post("/chat", json=CHAT)
    expected = shared | {"n": 3, "max_tokens": 5, "stop": ("You:",), "ignore_eos": False, "seed": None}
    assert vars(calls[0][1]) == expected | {
        "reasoning": ANY,
        "answer_tokens": None,
        "grammar": None,
        "call_reader": None,
    }


def test_temperature_0_with_best_of_8_is_one_greedy_candidate(serve, monkeypatch):
    client = serve(generation_params={"temperature": 0, "best_of": 8, "max_output_tokens": 8})
    calls = record_generations(client, monkeypatch)
    first, second = (client.post("/chat", json=CHAT).json() for _ in range(2))
    assert first["model_output"] == second["model_output"] and first["reward"] < 0
    assert [len(candidates) for _, _, candidates in calls] == [1, 1]


def test_the_reply_has_room_in_a_context_smaller_than_the_window(serve, monkeypatch):
    client = serve(generation_params={"max_input_tokens": 4096, "max_output_tokens": 8, "best_of": 1})
    calls = record_generations(client, monkeypatch)
    long = CHAT | {"memory": "fox " * 9000, "chat_history": [{"sender": "user", "message": "the lazy dog " * 9}] * 200}
    assert client.post("/chat", json=long).status_code == 200
    assert len(calls[0][0]) == 2048 - 8


def test_predict_takes_instances_or_a_bare_body(client):
    answers = client.post("/v1/models/tiny_v1:predict", json={"instances": [CHAT, CHAT | {"bot_name": "Jo"}]}).json()
    assert [answer["model_input"][-3:] for answer in answers["predictions"]] == ["nn:", "Jo:"]
    assert client.post("/v1/models/tiny_v1:predict", json=CHAT).json()["model_name"] == "tiny_v1"
    assert client.post("/v1/models/other:predict", json=CHAT).status_code == 404


def test_the_runners_up_are_the_other_candidates_in_the_rewards_order(serve):
    client = serve(reward_artifact="reward", generation_params={"best_of": 4, "max_output_tokens": 4})
    body = {"messages": [{"role": "user", "content": "Hello"}], "seed": 1}
    every = client.post("/v1/chat/completions", json=body | {"n": 4}).json()
    best = client.post("/v1/chat/completions", json=body | {"include_runners_up": True}).json()
    assert (best["choices"], best["runners_up"]) == (every["choices"][:1], every["choices"][1:])
    assert "runners_up" not in every


def test_profile_runs_exact_lengths_through_the_reward(serve, vocabulary, monkeypatch):
    client = serve(reward_artifact="reward", generation_params={"stopping_words": list("etaoin"), "best_of": 16})
    calls, scored, ranker = record_generations(client, monkeypatch), [], client.app.state.service.ranker
    score = ranker.score
    monkeypatch.setattr(ranker, "score", lambda *given: scored.append(len(given[2])) or score(*given))
    body = {"text": "the lazy dog " * 400, "input_tokens": 300, "output_tokens": 40}
    assert client.post("/profile", json=body).json() == {"input_tokens": 300, "output_tokens": 40, "candidates": 16}
    assert calls[0][0] == vocabulary.encode(body["text"]).ids[:300] and scored == [16]


def test_info_and_metrics(serve):
    client = serve()
    info = client.get("/info").json()
    assert (info["name"], info["ranker"], info["context_length"]) == ("tiny_v1", BUILT_IN_RANKER, 2048)
    assert Hardware(**info["hardware"]).engine == "transformers"
    client.post("/v1/completions", json={"prompt": [5, 6], "n": 2, "max_tokens": 3, "ignore_eos": True})
    client.post("/chat", json=[])
    lines = client.get("/metrics").text.splitlines()
    assert 'tiltyard_requests_total{route="/chat",status="422"} 1.0' in lines
    assert "tiltyard_output_tokens_total 6.0" in lines and "tiltyard_requests_in_flight 0.0" in lines


def test_probes_are_not_counted_as_traffic(serve):
    probe = {"json": {"prompt": "Hello", "max_tokens": 1}, "headers": {PROBE_HEADER: "1"}}
    for client, status in ((TestClient(create_app(Metrics())), 503), (serve(), 200)):
        assert client.post("/v1/completions", **probe).status_code == client.get("/ready").status_code == status
        counts = [line for line in client.get("/metrics").text.splitlines() if line.startswith("tiltyard_")]
        assert [line for line in counts if "_created" not in line and not line.endswith(" 0.0")] == []


def test_the_variant_that_a_spec_describes_answers_at_the_root_and_below_its_name(client):
    assert [client.get(f"{path}/info").json()["name"] for path in ("", "/variants/tiny_v1")] == ["tiny_v1"] * 2
    assert client.get("/variants").json() == {"served": ["tiny_v1"], "refused": {}}


def test_a_loading_server_is_alive_and_not_ready():
    client = TestClient(create_app(Metrics()))
    assert [client.get(path).status_code for path in ("/health", "/ready", "/info")] == [200, 503, 503]
    assert client.post("/chat", json=CHAT).json() == dict.fromkeys(
        ["error", "detail"], "the model is still loading"
    ) | {"code": "not_ready"}


def test_ready_follows_real_completions(serve):
    client = serve()
    weight = client.app.state.service.engine.model.model.norm.weight
    assert client.get("/ready").status_code == 200
    weight.fill_(float("nan"))
    failed = client.post("/chat", json=CHAT)
    assert failed.status_code == 500 and "logits are not finite" in failed.json()["error"]
    assert (client.get("/health").status_code, client.get("/ready").status_code) == (200, 503)
    weight.fill_(1)
    assert client.get("/ready").status_code == 200


def test_a_slow_request_stalls_neither_probes_nor_refusals(serve):
    entered, release = threading.Event(), threading.Event()

    def hold(*_):
        entered.set()
        release.wait(60)

    with serve() as client, ThreadPoolExecutor(1) as pool:  # as a context, the client has one event loop
        assert client.get("/ready").status_code == 200
        client.app.state.service.engine.model.register_forward_pre_hook(hold)
        slow = pool.submit(client.post, "/chat", json=CHAT)
        try:
            assert entered.wait(60)
            assert [client.get(path).status_code for path in ("/health", "/ready", "/metrics")] == [200] * 3
            assert client.post("/v1/completions", json={"prompt": "fox " * 9000}).status_code == 422
            assert not slow.done()
        finally:
            release.set()
        assert slow.result(60).status_code == 200


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/chat", b"", 422, "not valid JSON"),
        ("/chat", b'{"memory": "\xff"}', 422, "not valid JSON"),
        ("/chat", rb'{"memory": "\ud800"}', 422, "not valid JSON"),
        ("/chat", b"[" * 9000, 422, "not valid JSON"),
        ("/chat", b"[1]", 422, "expected an object"),
        ("/chat", b'{"chat_history": [{"sender": "user"}]}', 422, "chat_history.0.message: is required"),
        ("/v1/completions", b'{"prompt": "a", "temperature": NaN}', 422, "not valid JSON"),
        ("/v1/completions", b'{"prompt": "a", "temperature": 1e999}', 422, "temperature"),
        ("/v1/models/tiny_v1:predict", b'{"instances": []}', 422, "instances"),
        ("/profile", b'{"text": "Hello", "input_tokens": 50, "output_tokens": 1}', 422, "fewer than the 50"),
        ("/profile", b'{"text": "Hello", "input_tokens": 2000, "output_tokens": 64}', 422, "context of 2048"),
        ("/nowhere", b"{}", 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_its_cause(client, path, body, status, cause):
    response = client.post(path, content=body)
    assert response.status_code == status and cause in response.json()["error"]


def test_an_oversized_body_is_refused_with_or_without_a_length(client):
    body = b" " * (MAX_BODY_BYTES + 1)
    assert [client.post("/chat", content=content).status_code for content in (body, iter([body]))] == [413, 413]
