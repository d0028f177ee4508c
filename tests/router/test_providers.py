"""A provider's model, as tasks ask it. tests/gateway has it as apps do."""

import asyncio
import traceback

import pytest
from aiohttp import web

from tests.support.databases import on_sqlite
from tests.support.provider import HOSTED, KEY, KEY_VARIABLE, StandInProvider, chunk, refusal, skip_waits, stream, whole
from tiltyard.errors import Overloaded, RequestFailed, Unanswerable, Unavailable
from tiltyard.pipeline.deployments.chat import chat, chat_for_user
from tiltyard.pipeline.ranking.judge import load_battle_judge
from tiltyard.pipeline.scores.judges import chat_endpoint, family_friendly_judge
from tiltyard.records import submissions
from tiltyard.submission.chat import ReplyLimit
from tiltyard.submission.messages import Conversation, Message
from tiltyard.submission.provider import Provider

pytestmark = on_sqlite

HELLO = Conversation.asking("Hello")


@pytest.fixture
def hosted(yard, provider):
    def live(**conf):
        name = yard.live(**HOSTED | conf).submission_id
        return lambda conversation=HELLO, **limit: chat(yard.platform, name, conversation, ReplyLimit(**limit))

    return live


def test_by_default_it_is_sent_only_the_chat_and_a_limit(hosted, provider):
    answer = hosted()()
    assert (answer.model_output, answer.model_name, answer.reward) == ("I am hosted", "acme-chat-1_v1", None)
    messages = [{"role": "user", "content": "Hello"}]
    assert provider.seen == [{"model": "chat-1", "messages": messages, "max_tokens": 1024, "stream": False}]


def test_its_own_settings_and_the_persona_are_sent(hosted, provider):
    ask = hosted(system_prompt="Be brief.", temperature=1, stopping_words=["END"], max_output_tokens=90)
    turns = [Message(role="assistant", name="Sir Kay", content="Hi"), Message(role="user", name="ann", content="Yo")]
    ask(Conversation(memory="A knight.", prompt="A hall.", messages=turns), max_tokens=64)
    assert provider.seen[0] == {
        "model": "chat-1",
        "stream": False,
        "messages": [
            {"role": "system", "content": "Be brief.\n\nA knight.\n\nA hall."},
            {"role": "assistant", "content": "Sir Kay: Hi"},
            {"role": "user", "name": "ann", "content": "Yo"},
        ],
        **{"temperature": 1, "stop": ["END"], "max_tokens": 64},
    }


def test_options_that_it_lacks_are_left_out_and_named_and_then_not_sent_again(hosted, provider):
    def as_a_reasoning_model(body):
        if "max_tokens" in body:
            message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
            return refusal(400, message, param="max_tokens", code="unsupported_parameter")
        if body.get("temperature", 1) != 1:
            return refusal(400, "Only the default is supported.", param="temperature", code="unsupported_value")
        return None

    provider.rule, ask = as_a_reasoning_model, hosted(temperature=0.5, top_k=20, top_p=0.9)
    assert ask().dropped_options == ask().dropped_options == ["temperature", "top_k"]
    assert len(provider.seen) == 4 + 1
    assert provider.seen[-1].items() >= {"max_completion_tokens": 1024, "top_p": 0.9}.items()
    assert hosted(temperature=1)().dropped_options == []
    assert provider.seen[-1]["temperature"] == 1


def test_a_refusal_that_quotes_the_request_costs_no_later_chat_its_options(hosted, provider):
    ask = hosted(temperature=0.5)
    provider.rule = lambda body: refusal(400, "bad input: {'content': 'unsupported temperature'}")
    with pytest.raises(Unanswerable, match="bad input"):
        ask()
    provider.rule = lambda body: None
    assert (ask().dropped_options, provider.seen[-1]["temperature"]) == ([], 0.5)


def test_a_short_context_shortens_the_reply_and_then_drops_old_turns(hosted, provider):
    def short(body):
        if body["max_tokens"] + 100 * len(body["messages"]) > 1000:
            return refusal(400, "This model's maximum context length is 1000 tokens.", code="context_length_exceeded")
        return None

    provider.rule, ask = short, hosted(system_prompt="Be brief.")
    turns = [Message(role=("user", "assistant")[number % 2], content=str(number)) for number in range(11)]
    assert ask(Conversation(messages=turns)).dropped_turns == 8
    assert [each["content"] for each in provider.seen[-1]["messages"]] == ["Be brief.", "8", "9", "10"]
    assert provider.seen[-1]["max_tokens"] == 500
    provider.rule = lambda body: refusal(400, "prompt is too long")
    with pytest.raises(Unanswerable) as raised:
        ask(Conversation(messages=turns))
    assert raised.value.context_length == 0


def test_a_template_that_needs_alternating_roles_gets_them(hosted, provider):
    def as_gemma(body):
        roles = [each["role"] for each in body["messages"]]
        is_taken = roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
        return None if is_taken else refusal(400, "Conversation roles must alternate user/assistant")

    provider.rule, ask = as_gemma, hosted()
    turns = [Message(role=role, content=text) for role, text in (("assistant", "Hi"), ("user", "A"), ("user", "B"))]
    for _ in range(2):
        assert ask(Conversation(memory="A knight.", messages=turns)).dropped_options == []
    assert [each["content"] for each in provider.seen[-1]["messages"]] == ["A knight.", "Hi", "A\n\nB"]
    assert len(provider.seen) == 2 + 1


@pytest.mark.parametrize(
    "content",
    [
        "<think>\nLet me think about this for a while.\n</think>\n\nHello",
        [
            {"type": "thinking", "thinking": [{"type": "text", "text": "Let me think about this for a while."}]},
            {"type": "text", "text": "Hello"},
        ],
    ],
)
def test_thoughts_are_no_part_of_the_reply_whole_or_streamed(yard, hosted, provider, content):
    usage = {"prompt_tokens": 7, "completion_tokens": 1, "total_tokens": 20}
    pieces = [chunk(content=each if isinstance(each, str) else [each]) for each in content]
    provider.next_answers = [
        whole(content=content, usage=usage),
        stream(chunk(role="assistant") | {"usage": usage}, {"type": "ping"}, *pieces, chunk("stop")),
    ]
    heard, answers = [], [hosted()()]
    name = answers[0].model_name
    answers.append(asyncio.run(chat_for_user(yard.platform, name, HELLO, on_text=lambda _, text: heard.append(text))))
    assert {(each.model_output, each.reasoning_content) for each in answers} == {
        ("Hello", "Let me think about this for a while.")
    }
    assert all("Hello".startswith(text) for text in heard)
    with yard.platform.db.read() as db:
        assert submissions.get(db, name).provider_usage.completion_tokens == 2 * 13


def test_a_task_waits_as_long_as_it_is_told_to(hosted, provider, monkeypatch):
    waits, ask = skip_waits(monkeypatch), hosted()
    provider.next_answers = [refusal(429, "slow down", {"Retry-After": "7"}), refusal(429, "slow down")]
    assert (ask().model_output, waits, len(provider.seen)) == ("I am hosted", [7, 2], 3)


@pytest.mark.parametrize(
    ("answer", "kind", "cause", "tries"),
    [
        (lambda: refusal(401, f"Incorrect key {KEY[:9]}***"), Unavailable, "401; check its API key$", 1),
        (lambda: refusal(400, f"Incorrect API key provided: {KEY[:9]}***"), Unavailable, "400; check its API key$", 1),
        (lambda: refusal(400, "Your credit balance is too low"), Unavailable, "400: Your credit", 1),
        (lambda: web.json_response({"choices": []}), Unavailable, "sent no text", 2),
        (lambda: refusal(404, "no such model"), Unavailable, "404: no such model", 1),
        (lambda: refusal(429, "pay up", code="insufficient_quota"), Unavailable, "429: pay up", 1),
        (lambda: refusal(429, "later", {"Retry-After": "86400"}), Overloaded, "429: later", 1),
        (lambda: refusal(500, f"it broke for {KEY}"), Unavailable, r"500: it broke for \*\*\*", 2),
        (lambda: refusal(400, f"{'x' * 290}{KEY}"), Unanswerable, "400: x", 1),
        (lambda: refusal(400, "temperature is above 2", param="temperature"), Unanswerable, "above 2", 1),
        (lambda: refusal(200, f"busy, {KEY}"), Unavailable, "failed: busy", 2),
        (lambda: web.Response(text=f"<html>{KEY}"), Unavailable, "not a completion", 2),
    ],
)
def test_a_failure_names_its_cause_and_never_the_key(hosted, provider, answer, kind, cause, tries):
    provider.rule = lambda body: answer()
    with pytest.raises(RequestFailed, match=cause) as raised:
        hosted(temperature=3)()
    assert (isinstance(raised.value, kind), len(provider.seen)) == (True, tries)
    assert KEY[:9] not in "".join(traceback.format_exception(raised.value))


def test_a_silent_provider_is_away_and_so_loses_no_battle(yard, hosted, server):
    ask, server.lasting_faults["a"] = hosted(), 600.0
    yard.configure(request_timeout_seconds=0.1, providers={"acme": Provider(base_url=f"{server.url}/a/v1")})
    with pytest.raises(Unavailable, match=r"the provider did not answer within 0\.1 s"):
        ask()


def test_a_redirect_is_not_followed(hosted, provider):
    with StandInProvider().running() as elsewhere:
        provider.rule = lambda body: web.Response(status=307, headers={"Location": f"{elsewhere.url}/v1"})
        with pytest.raises(Unavailable, match="redirect, which is not followed"):
            hosted()()
        assert elsewhere.seen == []


def test_it_is_reached_through_the_proxy_of_the_environment(hosted, provider, monkeypatch):
    with StandInProvider().running() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        hosted()()
        assert (len(proxy.seen), provider.seen) == (1, [])


def test_a_provider_that_lost_its_key_or_its_setting_is_away(yard, hosted, monkeypatch):
    ask = hosted()
    monkeypatch.delenv(KEY_VARIABLE)
    with pytest.raises(Unavailable, match=f"{KEY_VARIABLE}, which holds"):
        ask()
    yard.configure(providers={})
    with pytest.raises(Unavailable, match="has no provider 'acme'"):
        ask()


def test_thoughts_do_not_use_up_the_answer_that_a_score_asks_for(hosted, provider):
    provider.next_answers = [whole("length", content=None, reasoning="Hmm"), whole(content="word " * 100)]
    assert hosted()(answer_tokens=5).model_output == "word " * 4
    assert [body["max_tokens"] for body in provider.seen] == [5, 1024]


def test_each_judge_can_be_a_providers_model(yard, provider):
    yard.configure(battle_judge="acme:j/1:b", family_friendly_judge="acme:guard", family_friendly_judge_kind="guard")
    provider.next_answers = [whole(content=text) for text in ("A", "B", "unsafe", "7")]
    judge = load_battle_judge(yard.platform)
    assert (judge.name, judge.prefer(HELLO, "x", "y")) == ("acme:j/1:b", "left")
    assert family_friendly_judge(yard.platform).judge(["text"])[0].score == 0
    marker = chat_endpoint(yard.platform, "model_eval_judge", "acme:marker")
    assert marker.complete([{"role": "user", "content": "?"}]).text == "7"
    assert [body["model"] for body in provider.seen] == ["j/1:b", "j/1:b", "guard", "marker"]
