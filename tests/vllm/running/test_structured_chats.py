"""Apps' own libraries ask SmolLM2, submitted with default settings, for JSON and calls through the gateway."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import openai
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

from tests.support.adapters import SMOLLM2
from tests.support.installation import Installation
from tests.support.structured_chats import SCHEMAS, asking_for

pytestmark = pytest.mark.slow

ADA = "Ada Lovelace was an English mathematician. She was 36. Who is this about?"
WEATHER = "What is the weather in Paris?"
FORECAST = "It is 21 degrees and sunny in Paris."


class Person(BaseModel):
    """Someone whom a text is about."""

    name: str = Field(max_length=40)
    age: int = Field(ge=0, le=150)
    country: Literal["England", "France", "Italy"]


class GetWeather(BaseModel):
    """The weather in a city."""

    city: str = Field(max_length=40)


@tool
def get_weather(city: str) -> str:
    """The weather in a city."""
    return FORECAST


@pytest.fixture(scope="module", params=["transformers", "vllm"])
def access(request, vllm, tmp_path_factory):
    quiet = {"reconcile_minutes": 0, "sweep_schedule": "", "stress_slow_seconds": 600}
    tiltyard = Installation(tmp_path_factory.mktemp("home"), engine=request.param, vllm_command=vllm, **quiet)
    try:
        url = tiltyard("up")["gateway_url"]
        tiltyard.pause_scores()
        tiltyard("promote", tiltyard("submit", SMOLLM2, "--wait", "deployed", seconds=1200)["submission_id"])
        yield {"base_url": url, "api_key": tiltyard("keys", "create", "app")["key"], "max_retries": 0}
    finally:
        tiltyard("down")


def test_openais_structured_output_and_tool_loop(access):
    chats, asked = openai.OpenAI(**access).chat.completions, {"model": "production", "temperature": 0}
    about_ada = {"messages": [{"role": "user", "content": ADA}], "response_format": Person}
    person = chats.parse(**asked, **about_ada).choices[0].message.parsed
    with chats.stream(**asked, **about_ada) as events:
        assert events.get_final_completion().choices[0].message.parsed.name == person.name

    messages, tools = [{"role": "user", "content": WEATHER}], [openai.pydantic_function_tool(GetWeather)]
    first = chats.parse(**asked, messages=messages, tools=tools, tool_choice="required").choices[0]
    [call] = first.message.tool_calls
    messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": FORECAST}]
    second = chats.create(**asked, messages=messages, tools=tools).choices[0]
    unforced = chats.create(**asked, messages=messages[:1], tools=tools, max_tokens=60).choices[0].message
    print(person, call.function, repr(second.message.content), f"Unforced: {unforced}", sep="\n")
    assert ("Ada" in person.name, call.function.parsed_arguments.city) == (True, "Paris")
    assert (first.finish_reason, "21" in second.message.content) == ("tool_calls", True)


def test_langchains_structured_output_and_tools(access):
    model = ChatOpenAI(model="production", temperature=0, **access)
    people = [
        model.with_structured_output(Person, method=way).invoke(ADA) for way in ("json_schema", "function_calling")
    ]
    print(people)
    assert "Ada" in people[0].name and isinstance(people[1], Person)
    bound, messages = model.bind_tools([get_weather], tool_choice="any"), [HumanMessage(WEATHER)]
    first, (opening, *rest) = bound.invoke(messages), bound.stream(messages)
    assert [each["args"] for each in first.tool_calls + sum(rest, opening).tool_calls] == [{"city": "Paris"}] * 2
    second = model.bind_tools([get_weather]).invoke([*messages, first, get_weather.invoke(first.tool_calls[0])])
    print(repr(second.content))
    assert "21" in second.content and "<" not in second.content


def test_every_sampled_reply_that_was_not_cut_fits_its_schema(access):
    chats = openai.OpenAI(**access).chat.completions

    def ask(question):
        body = asking_for(SCHEMAS[question], question)
        [choice] = chats.create(model="production", temperature=1, max_tokens=128, **body).choices
        if choice.finish_reason == "stop":
            reply = json.loads(choice.message.content)
            jsonschema.validate(reply, SCHEMAS[question], format_checker=jsonschema.FormatChecker())
        return choice

    with ThreadPoolExecutor(4) as pool:
        choices = list(pool.map(ask, list(SCHEMAS) * 20))
    reasons = Counter(choice.finish_reason for choice in choices)
    print(reasons, *(choice.message.content for choice in choices[: len(SCHEMAS)]), sep="\n")
    assert reasons["stop"] + reasons["length"] == 200 and reasons["stop"] > 150
