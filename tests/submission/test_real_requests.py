"""Submissions as people write them, with the habits of other tools."""

import pytest

from tiltyard.errors import InputError
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.request import edit_request, parse_request
from tiltyard.submission.templates import PRESETS, render_whole

REPO = {"model_repo": "org/model"}


@pytest.mark.parametrize(
    ("address", "revision"),
    [
        ("https://huggingface.co/org/model", None),
        (" huggingface.co/org/model/?library=transformers#usage ", None),
        ("https://hf.co/org/model.git", None),
        ("https://huggingface.co/org/model/tree/main", "main"),
        ("https://huggingface.co/org/model/blob/v1.0/config.json", "v1.0"),
        ("https://huggingface.co/org/model/tree/refs%2Fpr%2F7", "refs/pr/7"),
    ],
)
def test_a_pasted_address_is_its_repo_and_revision(address, revision):
    assert parse_request({"model_repo": address}) == parse_request(REPO | {"revision": revision})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model_repo": "https://huggingface.co/datasets/org/chats"}, "not the address of a model"),
        ({"model_repo": "https://huggingface.co/org/model/tree/main/checkpoint-5"}, "names a subfolder"),
        ({"model_repo": "https://huggingface.co/org/model/tree/v1", "revision": "v2"}, "give one"),
        ({"system": "Be kind"}, "did you mean 'system_prompt'"),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "cannot set 'chat_template'"),
        ({"max_tokens": 100}, "did you mean 'max_output_tokens'"),
        ({"generation_params": {"stop": ["a"]}}, "did you mean 'stopping_words'"),
        ({"formatter": "chat_template", "bot_template": "B"}, "bot_template would have no effect"),
        ({"max_output_tokens": 4097}, "4096"),
        ({"labels": {"run": {"id": 1}}}, "labels"),
        ({"labels": {"a=b": "c"}}, "labels"),
    ],
)
def test_a_refusal_says_what_to_do(fields, cause):
    with pytest.raises(InputError, match=cause):
        parse_request(REPO | fields)


def test_chaiverses_platform_is_accepted_and_its_token_is_never_repeated():
    assert parse_request(REPO | {"platform": "vllm", "hf_token": None}) == parse_request(REPO)
    with pytest.raises(InputError, match="Connection tiltyard_huggingface") as refusal:
        parse_request(REPO | {"platform": "vllm", "hf_token": "hf_secret"})
    assert "hf_secret" not in str(refusal.value)


def test_the_default_stop_follows_the_format_and_a_chosen_one_stays():
    templated = parse_request(REPO | {"formatter": "chat_template"})
    assert templated.generation_params.stopping_words == []
    assert edit_request(templated, {"formatter": "chatml"}) == parse_request(REPO | {"formatter": "chatml"})
    assert edit_request(parse_request(REPO), {"formatter": "chat_template"}) == templated

    one_line = parse_request(REPO | {"formatter": "chat_template", "stopping_words": ["\n"]})
    assert one_line.generation_params.stopping_words == ["\n"]
    assert [parse_request(each.conf()) for each in (templated, one_line)] == [templated, one_line]


def test_a_template_that_hides_the_conversation_is_warned_of():
    assert parse_request(REPO | {"user_template": "You: {mesage}\n", "reward_bot_template": '""'}).warnings == [
        "user_template has {mesage}, which reaches the model unfilled; did you mean {message}?",
        "user_template has no {message}, so the model never sees what the user says",
        "reward_bot_template has no {message}, so the model never sees what the bot says",
    ]
    assert not any(parse_request(REPO | {"formatter": preset}).warnings for preset in PRESETS)


@pytest.mark.parametrize(
    ("preset", "ending"),
    [
        ("llama3", "User: Hi<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\nBot:"),
        ("mistral", "[INST] User: Hi [/INST] Bot:"),
        ("gemma", "<start_of_turn>user\nUser: Hi<end_of_turn>\n<start_of_turn>model\nBot:"),
    ],
)
def test_a_familys_preset_ends_where_its_model_replies(preset, ending):
    chat = ChatRequest(chat_history=[{"sender": "user", "message": "Hi"}])
    assert render_whole(PRESETS[preset], chat).endswith(ending)
