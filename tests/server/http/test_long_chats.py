"""What is cut to fit a window, and how the answer says so."""

import json

import pytest

from tests.support import tiny_models
from tests.support.chat_templates import chat_model
from tiltyard.submission.chat import ChatAnswer, ChatRequest

WINDOW = 400
HEADER = "X-Tiltyard-Dropped-Turns"
FORMATS = {
    "template": {"chat_template_enabled": True},
    "text": {},
    "whole turns": {"truncate_by_message": True},
    "no memory": {"memory_template": ""},
}


def said(role, content, **more):
    return {"role": role, "content": content} | more


def turns(count):
    return [said("assistant" if number % 2 else "user", f"<{number}> the quick fox") for number in range(count)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("chat"), "qwen2")


@pytest.fixture(params=FORMATS)
def server(request, serve_folder, folder, vocabulary, monkeypatch):
    """Its `prompts` are those that the engine got."""
    params = {"max_input_tokens": WINDOW, "max_output_tokens": 2}
    client = serve_folder(folder, params, formatter=FORMATS[request.param], system_prompt="Own rule.")
    engine, client.prompts, client.kind = client.app.state.service.engine, [], request.param
    generate = engine.generate
    monkeypatch.setattr(
        engine, "generate", lambda *given: client.prompts.append(vocabulary.decode(given[0])) or generate(*given)
    )
    return client


def complete(client, messages, **fields):
    return client.post("/v1/chat/completions", json={"messages": messages} | fields)


def test_a_system_prompt_of_most_of_the_window_is_read_whole_and_old_turns_are_counted(server):
    rules = "~" * 280 + " Last rule."
    whole, streamed = (complete(server, [said("system", rules), *turns(55)], stream=each) for each in (False, True))
    prompt = server.prompts[0]
    kept = [number for number in range(55) if f"<{number}> the quick fox" in prompt]
    assert f"Own rule.\n\n{rules}" in prompt and kept == list(range(kept[0], 55))
    # A turn that lost only its label counts as dropped.
    assert whole.json()["dropped_turns"] in (
        (kept[0], kept[0] + 1) if server.kind in ("text", "no memory") else (kept[0],)
    )
    assert whole.headers[HEADER] == streamed.headers[HEADER] == str(whole.json()["dropped_turns"])
    assert json.loads(streamed.text.partition("\n")[0][6:])["dropped_turns"] == whole.json()["dropped_turns"]


def test_an_answer_that_lost_nothing_has_no_sign(server):
    answer = complete(server, turns(3))
    assert "dropped_turns" not in answer.json() and HEADER not in answer.headers
    assert server.post("/chat", json={"messages": turns(3)}).json().keys().isdisjoint({"dropped_turns", "truncated"})


@pytest.mark.parametrize(("system", "last"), [(WINDOW, 1), (1, WINDOW), (WINDOW // 2, WINDOW // 2), (99_000, 1)])
def test_what_cannot_be_whole_is_refused(server, system, last):
    answer = complete(server, [said("system", "~" * system), *turns(2), said("user", "^" * last)])
    assert answer.status_code == 422 and f"context of {WINDOW} tokens" in answer.json()["error"]
    assert (answer.json()["code"], answer.json()["context_length"]) == ("context_length_exceeded", WINDOW)
    assert server.prompts == []


def test_chaiverses_body_is_cut_and_says_what(server):
    def cuts(**body):
        answer = server.post("/chat", json=body).json()
        assert "Own rule." in answer["model_input"]
        return answer.get("dropped_turns", 0), answer.get("truncated", [])

    assert cuts(messages=[*turns(4), said("user", "^" * 999)]) == (4, ["last_message"])
    assert cuts(prompt="~" * 999, messages=turns(1)) == (0, ["prompt"])
    assert cuts(memory="~" * 999, messages=turns(1)) == (0, [] if server.kind == "no memory" else ["memory"])
    dropped, truncated = cuts(messages=turns(55))
    assert 20 < dropped < 54 and truncated == []


def test_a_submissions_system_prompt_is_never_cut(serve_folder, folder):
    for formatter in FORMATS.values():
        client = serve_folder(folder, {"max_input_tokens": WINDOW}, formatter=formatter, system_prompt="^" * 300)
        assert (
            "^" * 300 in client.post("/chat", json={"memory": "~" * 999, "messages": turns(55)}).json()["model_input"]
        )
        client = serve_folder(folder, {"max_input_tokens": 256}, formatter=formatter, system_prompt="^" * 300)
        assert client.get("/ready").status_code == 503


def test_the_names_of_a_group_chat_reach_the_model(server):
    complete(
        server, [said("user", "Hi", name="Ann"), said("assistant", "Yes?", name="Max"), said("user", "Hey", name="Bo")]
    )
    assert all(line in server.prompts[0] for line in ("Ann: Hi", "Max: Yes?", "Bo: Hey"))
    assert server.kind == "template" or server.prompts[0].endswith("\nAnn: Hi\nMax: Yes?\nBo: Hey\nMax:")


def test_a_template_that_writes_names_is_given_them(serve_folder, tmp_path):
    folder = tiny_models.causal(tmp_path)
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }} ({{ m.name }}) {{ m.content }}{% endfor %}"
    )
    answer = serve_folder(folder).post("/chat", json={"messages": [said("user", "Hi", name="Ann")]}).json()
    assert answer["model_input"] == "<|im_start|>user (Ann) Hi"


def test_any_max_tokens_that_the_context_holds_is_answered_with_the_candidates_that_fit(serve_folder, tmp_path):
    folder = tiny_models.scripted(
        tmp_path, ["One", " two"], template="{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    )
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 32_768}))
    client = serve_folder(folder, {"best_of": 8})
    for max_tokens, candidates in ((64, 8), (4096, 4), (30_000, 1)):
        answer = complete(client, turns(1), max_tokens=max_tokens).json()
        assert (answer["choices"][0]["message"]["content"], answer["usage"]["completion_tokens"]) == (
            "One two",
            3 * candidates,
        )


def test_a_clients_stop_words_join_the_submissions(serve_folder, tmp_path):
    folder = tiny_models.scripted(tmp_path, ["One", " two", "\nUser: more", " three"])
    client = serve_folder(folder, {"stopping_words": ["\n"]}, formatter={})
    replies = [
        complete(client, turns(1), stop=stop).json()["choices"][0]["message"]["content"]
        for stop in ([], "three", "two")
    ]
    assert replies == ["One two", "One two", "One "]


def test_a_top_p_of_0_is_greedy(client):
    greedy, narrow = (complete(client, turns(1), **fields).json() for fields in ({"temperature": 0}, {"top_p": 0}))
    assert (narrow["choices"][0]["message"], narrow["usage"]) == (greedy["choices"][0]["message"], greedy["usage"])


@pytest.mark.parametrize("senders", [[], ["system", "Ann", "Jo", "bot", "user"]])
def test_a_chat_completion_can_carry_all_of_chaiverses_body_and_answer(server, senders):
    history = [{"sender": sender, "message": f"From {sender}."} for sender in senders]
    chat = {"memory": "~" * 999, "prompt": "Scene.", "bot_name": "Ann", "user_name": "bot", "chat_history": history}
    fields = ChatRequest(**chat).conversation().request_fields() | {"allow_truncation": True, "include_inputs": True}
    whole = complete(server, **fields, reply_limit={"max_tokens": 999}).json()
    sampled = {"model_output", "reward"}
    expected = ChatAnswer(**server.post("/chat", json=chat).json()).model_dump(exclude=sampled)
    assert ChatAnswer.of_completion(whole).model_dump(exclude=sampled) == expected
    assert whole["usage"]["completion_tokens"] <= 2 * server.app.state.service.sampling.n

    last = complete(server, **fields, stream=True).text.strip().split("\n\n")[-2]
    last = json.loads(last.removeprefix("data: "))
    assert last["model_input"] == expected["model_input"] and isinstance(last["choices"][0]["reward"], float)
