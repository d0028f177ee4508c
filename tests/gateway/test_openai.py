"""OpenAI's own client, through a gateway, to a real model server."""

from contextlib import contextmanager
from types import SimpleNamespace
from typing import Literal

import httpx
import openai
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from tests.support import tiny_models
from tests.support.chat_templates import THINKING_SCRIPT, THINKING_TEMPLATE
from tests.support.databases import on_sqlite
from tests.support.gateways import HELLO, live_at, move_alias
from tests.support.services import KEPT_KERNELS
from tests.support.waiting import until
from tiltyard.artifacts import checkpoint
from tiltyard.artifacts.location import open_store
from tiltyard.records.gateway import completions
from tiltyard.runtime.deploy import await_completion
from tiltyard.runtime.local_servers import LocalServers
from tiltyard.server.spec import VARIANT_FILE, ServerSpec, Variant

pytestmark = on_sqlite
GREEDY = {"messages": HELLO, "temperature": 0}


@contextmanager
def serving(model, scratch, **fields):
    store, servers = open_store(str(scratch / "store")), LocalServers(scratch / "servers")
    checkpoint.seal(store, "m", [checkpoint.add_file(store, "m", path, path.name) for path in model.iterdir()], {})
    spec = ServerSpec(name="m", store=store.url, artifact="m", variants="variants", tuning=KEPT_KERNELS, **fields)

    def add_variant(name):
        variant = Variant(**dict(spec) | {"name": name})
        store.write(f"variants/{name}.run/{VARIANT_FILE}", variant.model_dump_json().encode())
        return name

    try:
        add_variant("direct")
        url = servers.start("m", spec, None)
        await_completion(servers, "m", "direct", 300)
        yield SimpleNamespace(direct=f"{url}/variants/direct", go_live=lambda yard: add_variant(live_at(yard, url)))
    finally:
        servers.remove("m")


@pytest.fixture(scope="module")
def served(tmp_path_factory, tiny_model):
    params = {"max_input_tokens": 1024, "max_output_tokens": 12, "best_of": 3, "stopping_words": []}
    with serving(tiny_model, tmp_path_factory.mktemp("server"), generation_params=params) as found:
        yield found


@pytest.fixture
def model(yard, served):
    return served.go_live(yard)


@pytest.fixture
def client(gateway, model):
    return openai.OpenAI(base_url=gateway.url, api_key=gateway.key, max_retries=0)


def test_it_lists_chats_and_streams(yard, client, model, served):
    move_alias(yard, "promote", model)
    assert [each.id for each in client.models.list()] == ["production", model]
    assert client.models.retrieve("production").id == "production"

    names = {"bot_name": "Ann", "user_name": "Ben"}
    whole = client.chat.completions.create(model="production", metadata=names, **GREEDY)
    direct = httpx.post(f"{served.direct}/v1/chat/completions", json=GREEDY | names, trust_env=False, timeout=60).json()
    assert (whole.model, whole.choices[0].message.content) == (
        model,
        direct["choices"][0]["message"]["content"].lstrip(),
    )
    assert whole.usage.prompt_tokens == direct["usage"]["prompt_tokens"]
    assert whole.usage.prompt_tokens != client.chat.completions.create(model=model, **GREEDY).usage.prompt_tokens

    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(model=model, metadata=names, **GREEDY, **streamed)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content
    assert len(chunks) > 2 and (chunks[0].choices[0].delta.role, last.usage) == ("assistant", whole.usage)
    assert {(chunk.id, chunk.model) for chunk in chunks} == {(last.id, model)} and last.id != whole.id

    best = client.chat.completions.create(model=model, messages=HELLO, max_tokens=2, extra_body={"ignore_eos": True})
    assert (len(best.choices), best.usage.completion_tokens) == (1, 3 * 2)


def test_text_completions_are_the_servers_own(yard, client, model, served):
    asked = {"prompt": ["One", "Two"], "temperature": 0}
    direct = httpx.post(f"{served.direct}/v1/completions", json=asked, trust_env=False, timeout=60).json()["choices"]
    whole = client.completions.create(model=model, **asked)
    chunks = [chunk.choices[0] for chunk in client.completions.create(model=model, stream=True, **asked)]
    streamed = ["".join(each.text for each in chunks if each.index == index) for index in range(2)]
    assert [each.text for each in whole.choices] == streamed == [each["text"] for each in direct]
    assert (whole.object, whole.model) == ("text_completion", model)
    with pytest.raises(openai.BadRequestError, match="compares chats"):
        client.completions.create(model="arena", **asked)

    def stored():
        with yard.platform.db.read() as db:
            return [(row["prompt"], row["replies"]) for row in completions.export(db)]

    assert until(stored)[0] == (["One", "Two"], [text.lstrip() for text in streamed])


def test_langchain_gets_structured_output_and_calls(gateway, model):
    class Mood(BaseModel):
        mood: Literal["happy", "sad"]

    chat = ChatOpenAI(model=model, base_url=gateway.url, api_key=gateway.key, max_retries=0, max_tokens=100)
    for method in ("json_schema", "function_calling"):
        assert isinstance(chat.with_structured_output(Mood, method=method).invoke("Hi"), Mood)
    first, *rest = chat.bind_tools([Mood], tool_choice="any").stream("Hi")
    [call] = (called := sum(rest, first)).tool_calls
    history = ["Hi", called, ToolMessage(Mood(**call["args"]).mood, tool_call_id=call["id"])]
    assert chat.bind_tools([Mood]).invoke(history, max_tokens=4).response_metadata["finish_reason"] in (
        "stop",
        "length",
    )


def test_its_exceptions_show_the_cause(client, model):
    overflow = "This model's maximum context length is .*context_length_exceeded"
    for fields, kind, cause in [
        ({"model": "absent"}, openai.NotFoundError, "no live submission or alias 'absent'"),
        ({"top_p": 5}, openai.BadRequestError, "top_p: should be at most 1"),
        ({"n": 2}, openai.BadRequestError, "n must be 1 at temperature 0"),
        ({"tool_choice": "required"}, openai.BadRequestError, "`required` needs tools"),
        ({"max_tokens": 5000, "stream": True}, openai.BadRequestError, overflow),
        ({"messages": [{"role": "user", "content": "fox " * 5000}]}, openai.BadRequestError, overflow),
        ({"messages": [{"role": "system", "content": "fox " * 1500}, *HELLO]}, openai.BadRequestError, overflow),
        ({"messages": [{"role": "user", "content": "fox " * 50_000}]}, openai.BadRequestError, overflow),
    ]:
        with pytest.raises(kind, match=cause) as refusal:
            client.chat.completions.create(**{"model": model} | GREEDY | fields)
        assert refusal.value.body.keys() == {"message", "type", "param", "code"}
    with pytest.raises(openai.NotFoundError, match="chat/completions"):
        client.responses.create(model=model, input="Hello")


def test_dropped_turns_are_counted_in_the_answer_and_its_header(yard, client, model, served):
    served.go_live(yard)
    create, long = client.chat.completions.with_raw_response.create, {"messages": HELLO * 1000, "max_tokens": 1}
    whole, streamed, short = (
        create(model=model, **long),
        create(model=model, stream=True, **long),
        create(model=model, **GREEDY),
    )
    dropped = whole.parse().dropped_turns
    assert 500 < dropped < 1000 and next(iter(streamed.parse())).dropped_turns == dropped
    assert [each.headers.get("X-Tiltyard-Dropped-Turns") for each in (whole, streamed, short)] == [str(dropped)] * 2 + [
        None
    ]
    assert client.chat.completions.create(model="arena", **long).dropped_turns == dropped


def test_thoughts_come_apart_from_the_answer_and_stay_out_of_the_arena(yard, gateway, tmp_path):
    client = openai.OpenAI(base_url=gateway.url, api_key=gateway.key, max_retries=0)
    thinker = tiny_models.scripted(tmp_path / "thinker", THINKING_SCRIPT, template=THINKING_TEMPLATE)
    spec = {"formatter": {"chat_template_enabled": True}, "generation_params": {"stopping_words": ["STOP"]}}
    with serving(thinker, tmp_path, **spec) as found:
        model, _ = found.go_live(yard), found.go_live(yard)
        asked = {"model": model, "messages": HELLO, "reasoning_effort": "low"}
        whole = client.chat.completions.create(**asked).choices[0].message
        deltas = [chunk.choices[0].delta.to_dict() for chunk in client.chat.completions.create(**asked, stream=True)]
        blind = client.chat.completions.create(**asked | {"model": "arena"}).to_json()
    streamed = ["".join(delta.get(name, "") for delta in deltas) for name in ("content", "reasoning_content")]
    assert [whole.content, whole.reasoning_content] == streamed == ["One two ", "Hmm, STOP so."]
    assert "One two" in blind and "Hmm" not in blind


def test_no_input_gives_a_server_error(yard, start_gateway, judge, model, served):
    gateway = start_gateway(family_friendly_judge_url=judge.url)
    served.go_live(yard)
    schema = schemathesis.openapi.from_dict(gateway.client.get("/openapi.json").json())
    vote = until(lambda: gateway.chat("arena", max_tokens=1).json().get("id"))
    statuses = set()

    @settings(max_examples=300, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(schema.as_strategy() | schema.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE))
    def send(case):
        if isinstance(case.body, dict):  # so that most get past the lookups
            known = {"model": model, "max_completion_tokens": 1, "completion_id": vote}
            case.body |= {name: value for name, value in known.items() if isinstance(case.body.get(name), type(value))}
        answer = case.call(gateway.url.removesuffix("/v1"), headers={"Authorization": f"Bearer {gateway.key}"})
        assert answer.status_code < 500, answer.text
        statuses.add(answer.status_code)

    send()
    assert {200, 400, 404} <= statuses
