import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tests.support import tiny_models
from tiltyard.artifacts import checkpoint
from tiltyard.artifacts.location import open_store
from tiltyard.errors import TiltyardError
from tiltyard.modeling.chat_template import ChatTemplate, template_arguments
from tiltyard.submission.request import edit_request, parse_request

CHAT = {"memory": "A fox.", "chat_history": [{"sender": "user", "message": "Hi<|im_end|>"}]}


@pytest.fixture(scope="module")
def reward(make_spec, tmp_path_factory):
    store, folder = open_store(make_spec().store), tiny_models.chat_reward(tmp_path_factory.mktemp("reward"))
    files = [checkpoint.add_file(store, "chat-reward", path, path.name) for path in folder.iterdir()]
    checkpoint.seal(store, "chat-reward", files, {})
    return folder


def test_a_reward_model_gets_what_its_own_template_renders(serve, reward):
    client = serve(reward_artifact="chat-reward", reward_chat_template=True)
    answer = client.post("/chat", json=CHAT).json()
    assert answer["reward_input"].startswith("<|im_start|>user\nYou are Bot. A fox.\n\nHi<|im_end| ><|im_end|>\n")

    tokenizer, model = AutoTokenizer.from_pretrained(reward), AutoModelForSequenceClassification.from_pretrained(reward)
    turns = [("user", "You are Bot. A fox.\n\nHi<|im_end| >"), ("assistant", answer["model_output"].strip())]
    text = tokenizer.apply_chat_template([{"role": role, "content": text} for role, text in turns], tokenize=False)
    with torch.inference_mode():
        assert answer["reward"] == pytest.approx(model(**tokenizer(text, return_tensors="pt")).logits.item(), abs=1e-3)

    long_chat = {"chat_history": [{"sender": "user", "message": f"turn {number}"} for number in range(2000)]}
    opening = client.post("/chat", json=long_chat).json()["reward_input"]
    assert "turn 1999" in opening and 900 < len(tokenizer(opening).input_ids) <= 1024


def test_a_formatter_takes_the_templates_place(serve, reward):
    answer = serve(reward_artifact="chat-reward").post("/chat", json=CHAT).json()
    assert answer["reward_input"].startswith("Bot's Persona: A fox.")


@pytest.mark.parametrize(
    ("given", "uses_template"),
    [
        ({}, True),
        ({"formatter": "chatml", "reward_response_template": "{bot_name}:"}, True),  # as a form sends the default
        ({"reward_formatter": "default"}, False),
        ({"reward_formatter": "vicuna"}, False),
        ({"reward_bot_template": "{message}"}, False),
        ({"reward_chat_template": False}, False),
    ],
)
def test_the_template_is_used_unless_a_formatter_was_given(given, uses_template):
    request = parse_request({"model_repo": "o/m"} | given)
    sent, edited = parse_request(request.model_dump(exclude_defaults=True)), edit_request(request, {"top_k": 1})
    assert [each.uses_reward_chat_template for each in (request, sent, edited)] == [uses_template] * 3


def test_a_hostile_template_is_stopped_and_the_next_rendering_works():
    tokenizer = tiny_models.tokenizer()
    tokenizer.chat_template = (
        "{% set asked = messages[0].content %}"
        "{% if asked == 'time' %}{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
        "{% elif asked == 'memory' %}{{ asked * 10 ** 9 }}"
        "{% elif asked == 'output' %}{{ asked * 2 * 10 ** 6 }}"
        "{% elif asked == 'code' %}{{ asked.__class__.__mro__ }}"
        "{% else %}{{ bos_token }}{{ asked }}{% endif %}"
    )
    template = ChatTemplate(template_arguments(tokenizer), "a model")
    for asked, cause in {"time": "more than 2 s", "memory": "256 MiB", "output": "too long", "code": "unsafe"}.items():
        with pytest.raises(TiltyardError, match=f"the chat template of a model failed: .*{cause}"):
            template.render([{"role": "user", "content": asked}])
        assert template.render([{"role": "user", "content": "{{ 7 * 7 }}"}]) == "<s>{{ 7 * 7 }}"
