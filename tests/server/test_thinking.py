"""A model's thoughts are kept apart from its answer, however its family marks them."""

import json
from functools import cache

import pytest

from tests.support import tiny_models
from tests.support.chat_templates import THINKING_SCRIPT, THINKING_TEMPLATE
from tests.support.replies import read
from tiltyard.modeling.reasoning import Reasoning
from tiltyard.modeling.vocabulary import Vocabulary

END = 1
HELLO = [{"role": "user", "content": "Hello"}]
HARMONY = "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}"
TOKENS = (
    *(
        "<think>",
        "</think>",
        "[THINK]",
        "[/THINK]",
        "<|channel>",
        "<channel|>",
        "<|channel|>",
        "<|message|>",
        "<|end|>",
    ),
    *("<|start|>", "<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>", "<|END_RESPONSE|>"),
)


@cache
def vocabulary_with(flag):
    tokenizer = tiny_models.tokenizer()
    tokenizer.add_tokens([] if flag == "absent" else list(TOKENS), special_tokens=flag == "special")
    return Vocabulary(tokenizer)


def written(text, flag="absent", own="", prompt="", **sampling):
    vocabulary = vocabulary_with(flag)
    reasoning = Reasoning.of_model([own]).after(prompt)
    return read(vocabulary, [*vocabulary.encode(text).ids[1:], END], {END}, reasoning=reasoning, **sampling)


@pytest.mark.parametrize("flag", ["special", "added", "absent"])
@pytest.mark.parametrize(
    ("form", "own", "prompt"),
    [
        ("<think>\n{}\n</think>\n\n{}", "", ""),
        ("\n<think>{}</think>{}", "", ""),
        ("{}\n</think>\n\n{}", "", "<|Assistant|><think>\n"),
        ("<think>{}</think>{}", "", "<think>"),
        ("[THINK]{}[/THINK]{}", "", ""),
        ("◁think▷{}◁/think▷{}", "", ""),
        ("<|channel>thought\n{}<channel|>{}", "", ""),
        (HARMONY, "", ""),
        ("<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>", "", ""),
        ("<|begin_of_thought|>{}<|end_of_thought|>\n<|begin_of_solution|>{}<|end_of_solution|>", "", ""),
        ("{}</thought>{}", "{{ '<thought>' }}", "[|assistant|]<thought>\n"),
        ("<mm:think>{}</mm:think>{}", "<mm:think>", ""),
        ("<think>{}</think><response>{}</response>", "in <think></think> and <response></response>", ""),
        ("Here is my thought process: {} Here's my response: {}", "after 'Here is my thought process:'", ""),
    ],
)
def test_each_familys_marks(form, own, prompt, flag):
    thoughts, answer = "A fox?\nYou: no 🦊", "The <b>fox</b> 🦊"
    candidate, streamed = written(form.format(thoughts, answer), flag, own, prompt, stop=("\nYou:", "<|end|>"))
    assert (candidate.reasoning, candidate.text, candidate.finish_reason) == (thoughts, answer, "stop")
    assert all(answer.startswith(text) and thoughts.startswith(reasoning) for text, reasoning in streamed)
    assert len({text for text, _ in streamed}) > 5 < len({reasoning for _, reasoning in streamed})


@pytest.mark.parametrize(
    "text",
    ["Write <think> and </think> tags.", "<thinking>as asked</thinking> So.", "Here is my thought process: none.", "<"],
)
def test_an_answer_that_only_looks_like_thoughts_stays_whole(text):
    candidate, _ = written(text)
    assert (candidate.text, candidate.reasoning) == (text, "")


def test_marks_that_the_tokenizer_describes_to_transformers():
    described = {"fields": {"thinking": {"open": "((", "close": ["))"]}, "content": {"open": "x", "close": "y"}}}
    parts = Reasoning.of_model([], described).split("((hmm)) x")
    assert (parts.thoughts, parts.answer) == ("hmm", "x")


def test_thoughts_that_reach_the_limit_are_no_answer():
    candidate, _ = written("<think>~~~~~~~~~~~~", "added", max_tokens=5)
    assert (candidate.text, candidate.reasoning, candidate.finish_reason) == ("", "~~~~", "length")


def test_the_answer_alone_is_ranked_and_limited():
    candidate, _ = written("<think>~~~~~~</think>^^^^^^", "added", answer_tokens=3)
    assert (candidate.text, candidate.finish_reason) == ("^^^", "length")
    assert candidate.mean_logprob == -10  # of the ninth to eleventh tokens


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.scripted(tmp_path_factory.mktemp("thinker"), THINKING_SCRIPT, template=THINKING_TEMPLATE)


@pytest.fixture(scope="module")
def thinker(serve_folder, folder):
    return serve_folder(folder)


def test_every_route_gives_the_answer_and_the_thoughts_apart(thinker):
    body = {"messages": HELLO, "stop": "STOP"}
    message = thinker.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]
    assert message == {"role": "assistant", "content": "One two ", "reasoning_content": "Hmm, STOP so."}

    events = thinker.post("/v1/chat/completions", json=body | {"stream": True}).text.split("\n\n")
    deltas = [json.loads(event[6:])["choices"][0]["delta"] for event in events if event.startswith("data: {")]
    assert {name: "".join(delta.get(name, "") for delta in deltas) for name in message} == message

    answer = thinker.post("/chat?answer_tokens=2", json={"messages": HELLO}).json()
    assert (answer["model_output"], answer["reasoning_content"]) == ("One two", "Hmm, STOP so.")
    assert thinker.post("/v1/completions", json={"prompt": "a"}).json()["choices"][0]["text"].startswith("<think>")


def test_a_reward_model_reads_the_answer_alone(serve_folder, folder, monkeypatch):
    texts = []
    monkeypatch.setattr(
        "tiltyard.modeling.classifier.Classifier.score", lambda _, given: texts.extend(given) or [*range(len(given))]
    )
    client = serve_folder(folder, {"best_of": 2}, reward_artifact="reward")
    texts.clear()
    answer = client.post("/chat", json={"messages": HELLO}).json()
    assert texts == [answer["reward_input"] + "One two STOP three"] * 2


@pytest.mark.parametrize(
    ("own", "asked", "thinks"),
    [
        ({}, {}, False),
        ({}, {"reasoning_effort": "low"}, True),
        ({}, {"enable_thinking": True}, True),
        ({}, {"chat_template_kwargs": {"enable_thinking": True}}, True),
        ({}, {"chat_template_kwargs": {"thinking": True}}, True),
        ({"enable_thinking": True}, {}, True),
        ({"enable_thinking": True}, {"reasoning_effort": "none"}, False),
        ({"enable_thinking": None}, {}, True),
    ],
)
def test_thinking_is_off_unless_asked_for(serve_folder, folder, own, asked, thinks):
    client, body = serve_folder(folder, chat_template_kwargs=own), {"messages": HELLO, "max_tokens": 1}
    tokens, when_off = (
        client.post("/v1/chat/completions", json=body | fields).json()["usage"]["prompt_tokens"]
        for fields in (asked, {"enable_thinking": False})
    )
    assert (tokens < when_off) is thinks


@pytest.mark.parametrize("asked", [{"reasoning_effort": "high"}, {"chat_template_kwargs": {"note": "x"}}])
def test_an_option_that_a_model_cannot_honour_is_refused(client, asked):
    answer = client.post("/v1/chat/completions", json={"messages": HELLO} | asked)
    assert answer.status_code == 422 and f"not supported: {next(iter(asked))}" in answer.json()["error"]
    assert client.post("/v1/chat/completions", json={"messages": HELLO, "enable_thinking": False}).is_success
