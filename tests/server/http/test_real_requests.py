"""Requests as real clients send them: each is answered as its author meant, or refused by name."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.chat_templates import END_OF_TURN, chat_model
from tiltyard.artifacts import checkpoint
from tiltyard.artifacts.location import open_store

HELLO = [{"role": "user", "content": "Hello"}]
ROUTES = {
    "/v1/completions": {"prompt": "Hello"},
    "/v1/chat/completions": {"messages": HELLO},
    "/chat": {"messages": HELLO},
    "/v1/models/tiny_v1:predict": {"instances": [{"messages": HELLO}]},
}


def said(role, content):
    return {"role": role, "content": content}


def model_input(client, messages):
    return client.post("/chat", json={"messages": messages}).raise_for_status().json()["model_input"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "option",
    [
        {"continue_final_message": True},
        {"bad_words": ["fox"]},
        {"guided_choice": ["yes", "no"]},
        {"structured_outputs": {"regex": "a+"}},
        {"include_stop_str_in_output": True},
        {"truncate_prompt_tokens": 5},
        {"add_special_tokens": False},
        {"function_call": {"name": "weather"}},
        {"mirostat_mode": 2},
        {"dry_multiplier": 0.8},
        {"guided_json": {"type": "object"}},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_option_that_is_not_honoured_is_refused_on_every_route(client, route, option):
    answer = client.post(route, json=ROUTES[route] | option)
    assert answer.status_code == 422 and f"not supported: {next(iter(option))}" in answer.json()["error"]


@pytest.mark.parametrize("route", ROUTES)
def test_options_that_change_nothing_are_let_through(client, route):
    idle = {"bad_words": [], "typical_p": 1, "mirostat_mode": 0, "add_special_tokens": True, "logit_bias": None}
    assert client.post(route, json=ROUTES[route] | idle | {"user": "u", "tool_choice": "none"}).status_code == 200


@pytest.mark.parametrize(
    ("route", "fields", "cause"),
    [
        ("/chat", {"temperature": 0}, "not supported: temperature"),
        ("/chat", {"messages": None, "question": "Hello"}, "question; the fields are bot_name, chat_history"),
        ("/v1/chat/completions", {"creativity": 2}, "not supported: creativity"),
        ("/chat", {"chat_history": [{"sender": "user", "message": "Hi"}]}, "not both"),
        ("/v1/models/tiny_v1:predict", {"parameters": {"max_new_tokens": 5}}, "not supported: max_new_tokens"),
        ("/v1/chat/completions", {"temprature": 0.5}, "did you mean 'temperature'"),
    ],
)
def test_a_field_that_would_be_ignored_is_named(client, route, fields, cause):
    answer = client.post(route, json=ROUTES[route] | fields)
    assert answer.status_code == 422 and cause in answer.json()["error"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_clients_bookkeeping_is_let_through(client, route):
    own = {"metadata": {"screen": "home"}, "store": True, "service_tier": "auto", "prompt_cache_key": "k", "id": "1"}
    assert client.post(route, json=ROUTES[route] | own).status_code == 200


def test_a_long_reply_gives_way_to_the_question(client):
    def usage(max_tokens):
        body = {"messages": [said("user", "The quick brown fox. " * 100)], "temperature": 0, "ignore_eos": True}
        return client.post("/v1/chat/completions", json=body | {"max_tokens": max_tokens, "stop": []}).json()["usage"]

    short, long = usage(1), usage(2040)
    assert long["prompt_tokens"] == short["prompt_tokens"] > 500 and long["total_tokens"] == 2048


def test_a_late_system_message_keeps_its_place_after_a_long_card(client):
    card = said("system", "The quick brown fox. " * 2000)
    prompt = model_input(client, [card, *HELLO, said("assistant", "Hi"), said("system", "Be brief."), *HELLO])
    assert prompt.endswith("User: Hello\nBot: Hi\nSystem: Be brief.\nUser: Hello\nBot:")


def test_no_turn_of_a_conversation_with_tools_is_lost(client):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "weather"}}]}
    parts = said("user", [{"type": "text", "text": "And"}, {"type": "text", "text": "tomorrow?"}])
    prompt = model_input(client, [said("developer", "M"), *HELLO, call, said("tool", "Rain"), parts])
    assert prompt.startswith("Bot's Persona: M\n")
    assert prompt.endswith(
        "{}}\n</tool_call>\nUser: <tool_response>\nRain\n</tool_response>\nUser: And\ntomorrow?\nBot:"
    )
    of_a_data_set = call | {"tool_calls": [{"tool": "weather"}]}
    assert model_input(client, [*HELLO, of_a_data_set, said("tool", "Rain")]).endswith(
        '"weather"}]\nSystem: Rain\nBot:'
    )


@pytest.mark.parametrize("route", sorted(ROUTES.keys() - {"/v1/chat/completions"}))
@pytest.mark.parametrize("option", [{"tool_choice": "required"}, {"response_format": {"type": "json_object"}}])
def test_only_a_chat_completion_has_structure(client, route, option):
    assert f"not supported: {next(iter(option))}" in client.post(route, json=ROUTES[route] | option).json()["error"]


def test_each_of_several_prompts_gets_n_choices_in_order(client):
    def answer(prompt, **fields):
        return client.post("/v1/completions", json={"prompt": prompt, "n": 2, "seed": 3} | fields)

    both, first, second = (answer(prompt).json() for prompt in (["Hello", "The fox"], "Hello", "The fox"))
    expected = [choice["text"] for choice in first["choices"] + second["choices"]]
    assert [(choice["index"], choice["text"]) for choice in both["choices"]] == list(enumerate(expected))
    assert both["usage"]["total_tokens"] == first["usage"]["total_tokens"] + second["usage"]["total_tokens"]

    streamed = [""] * 4
    for line in answer(["Hello", "The fox"], stream=True).text.split("\n\n"):
        for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else []:
            streamed[choice["index"]] += choice["text"]
    assert streamed == expected


def test_a_repetition_penalty_is_that_of_transformers(client, tiny_model):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_model), AutoTokenizer.from_pretrained(tiny_model)
    prompt, replies = tokenizer.encode("The quick brown fox"), []
    for penalty in (1.0, 1.1, 0.5):
        ids = model.generate(
            torch.tensor([prompt]), do_sample=False, max_new_tokens=40, repetition_penalty=penalty, eos_token_id=None
        )
        body = {"prompt": prompt, "temperature": 0, "max_tokens": 40, "ignore_eos": True, "repetition_penalty": penalty}
        replies.append(client.post("/v1/completions", json=body).json()["choices"][0]["text"])
        expected = tokenizer.decode(ids[0, len(prompt) :], skip_special_tokens=True)
        assert replies[-1] in (expected, expected.removesuffix("\ufffd"))
    assert len(set(replies)) == 3


def test_a_chat_template_writes_the_prompt_and_its_end_of_turn_ends_the_reply(serve, make_spec, tmp_path, monkeypatch):
    folder, store = chat_model(tmp_path, "gemma2"), open_store(make_spec().store)
    checkpoint.seal(
        store, "chat", [checkpoint.add_file(store, "chat", file, file.name) for file in folder.iterdir()], {}
    )
    client = serve(
        artifact="chat",
        formatter={"chat_template_enabled": True},
        generation_params={"stopping_words": [], "max_output_tokens": 4},
    )
    engine, stops = client.app.state.service.engine, []
    generate = engine.generate
    monkeypatch.setattr(engine, "generate", lambda *given: stops.append(given[1].stop) or generate(*given))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert model_input(client, HELLO) == tokenizer.apply_chat_template(
        HELLO, add_generation_prompt=True, tokenize=False
    )
    assert stops == [(END_OF_TURN["gemma2"],)]
