"""A provider's model behind the gateway."""

import json

import openai
import pytest

from tests.support.databases import on_sqlite
from tests.support.gateways import HELLO, all_rows, move_alias
from tests.support.provider import HOSTED, KEY, chunk, refusal, stream, whole
from tests.support.quick_server import USAGE
from tests.support.scores import score
from tests.support.waiting import until
from tiltyard.records.gateway import completions

pytestmark = on_sqlite

TOOL = {"type": "function", "function": {"name": "add", "parameters": {"z": None, "a": 1}, "x-own": True}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}


@pytest.fixture
def job(yard, provider):
    score(yard, job := yard.live(**HOSTED, system_prompt="Be brief."))
    return job


@pytest.fixture
def client(job, gateway):
    return openai.OpenAI(base_url=gateway.url, api_key=gateway.key, max_retries=0)


def test_it_answers_whole_and_streamed_and_its_tokens_are_counted(yard, job, client, provider):
    asked = {"model": job.submission_id, "messages": [{"role": "system", "content": "A knight."}, *HELLO]}
    answer = client.chat.completions.create(**asked, user="ann", metadata={"bot_name": "Kay"}, extra_body={"top_k": 5})
    assert (answer.model, answer.choices[0].message.content) == (job.submission_id, "I am hosted")
    assert answer.dropped_options == ["top_k"]
    assert provider.seen[-1]["messages"] == [{"role": "system", "content": "Be brief.\n\nA knight."}, *HELLO]
    assert "ann" not in json.dumps(provider.seen)
    chunks = list(client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True}))
    assert "".join(each.choices[0].delta.content for each in chunks[:-1]) == "I am hosted"
    assert chunks[-1].usage.total_tokens == 10

    for streams in (False, True):
        text = client.completions.create(model=job.submission_id, prompt="One, two", stream=streams)
        assert [each.choices[0].text for each in (text if streams else [text])] == [" and so on"]
    assert provider.seen[-1].items() >= {"prompt": "One, two", "max_tokens": 16}.items()

    provider.next_answers = [
        whole(content="Free", usage=None),
        stream(chunk(content="Free"), chunk("stop"), done=False),
    ]
    assert client.chat.completions.create(**asked).usage is None
    assert len(list(client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True}))) == 2
    until(lambda: (spent := job.record().provider_usage) and spent.requests == 6)
    assert str(job.record().provider_usage) == "28 tokens in and 12 out, in 6 requests, of which 2 gave no count"
    assert KEY not in all_rows(yard.platform)


def test_tools_and_response_formats_pass_through(yard, job, client, provider):
    history = [*HELLO, {"role": "assistant", "content": "", "tool_calls": [CALL]}]
    history.append({"role": "tool", "content": "2", "tool_call_id": "call_1"})
    sent = {"messages": history, "tools": [TOOL], "tool_choice": "required", "parallel_tool_calls": False}
    sent["response_format"] = {"type": "json_schema", "json_schema": {"name": "n", "strict": True, "schema": {}}}
    opening = CALL | {"index": 0, "function": {"name": "add", "arguments": ""}}
    pieces = [chunk(tool_calls=[{"function": {"arguments": text}}]) for text in ('{"a"', ": 1}")]
    provider.next_answers = [
        whole("tool_calls", content=None, tool_calls=[CALL]),
        stream(chunk(tool_calls=[opening]), *pieces, chunk("tool_calls")),
    ]
    answers = [client.chat.completions.create(model=job.submission_id, **sent)]
    with client.chat.completions.stream(model=job.submission_id, **sent | {"response_format": openai.omit}) as events:
        answers.append(events.get_final_completion())
    assert json.dumps(provider.seen[0]["tools"]) == json.dumps([TOOL])
    assert (provider.seen[0] | {"messages": provider.seen[0]["messages"][1:]}).items() >= sent.items()
    for [choice] in (answer.choices for answer in answers):
        [call] = choice.message.tool_calls
        assert (choice.finish_reason, call.id, call.function.arguments) == ("tool_calls", "call_1", '{"a": 1}')

    def stored():
        with yard.platform.db.read() as db:
            return [row["replies"] for row in completions.export(db)]

    until(lambda: len(stored()) == 2)
    assert stored() == [[json.dumps([CALL["function"]])]] * 2


def test_it_is_a_fallback_and_falls_back_until_its_first_word(yard, job, server, models, gateway, provider):
    for name in (job.submission_id, models[0]):
        move_alias(yard, "promote", name)
    gateway.catch_up()
    server.lasting_faults["a"] = "drop"
    answer = gateway.chat("production")
    assert (answer.json()["model"], answer.headers["X-Tiltyard-Fallback-From"]) == (job.submission_id, models[0])

    del server.lasting_faults["a"]
    move_alias(yard, "promote", job.submission_id)
    gateway.catch_up()
    provider.rule = lambda body: stream(chunk(role="assistant", content="") | {"usage": USAGE}, done=False)
    assert gateway.chat("production", stream=True).headers["X-Tiltyard-Fallback-From"] == job.submission_id
    for ending in ([], [{"error": {"message": f"it broke for {KEY}"}}]):
        provider.rule = lambda body, ending=ending: stream(chunk(content="I am"), *ending, done=bool(ending))
        text = gateway.chat("production", stream=True).text
        assert '"I am"' in text and "the reply is not whole" in text and "[DONE]" not in text and KEY not in text

    provider.rule = lambda body: refusal(429, "slow down", {"Retry-After": "6.5"})
    limited = gateway.chat("production")
    assert (limited.status_code, limited.headers["Retry-After"]) == (429, "7")
    provider.rule = lambda body: refusal(400, "too long", code="context_length_exceeded")
    assert gateway.chat("production").json()["error"]["code"] == "context_length_exceeded"
    provider.rule = lambda body: None
    assert {each["message"]["content"] for each in gateway.chat("arena").json()["choices"]} <= {
        *("I am hosted", "I am a", "I am b")
    }
