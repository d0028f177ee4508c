import json
from datetime import date, datetime
from pathlib import Path
from typing import Literal

import jsonschema
import pytest
from pydantic import UUID4, BaseModel, Field

from tests.support import tiny_models
from tests.support.chat_templates import THINKING_SCRIPT, THINKING_TEMPLATE
from tests.support.structured_chats import SCHEMAS, asking_for
from tests.support.tool_templates import TOOLS
from tiltyard.modeling.grammar import Grammars
from tiltyard.submission.structure import Function, ToolCall

MOODS = {"enum": ["happy", "sad"]}


def post(client, body, **fields):
    return client.post("/v1/chat/completions", json=body | {"seed": 1, "max_tokens": 150} | fields)


def choices(client, body, **fields):
    return post(client, body, **fields).raise_for_status().json()["choices"]


@pytest.mark.parametrize("question", SCHEMAS)
def test_a_random_models_finished_replies_fit(client, question):
    """Its format ends a reply at a line break, and the client's stop word is in every JSON."""
    found = choices(client, asking_for(SCHEMAS[question], question), n=8, stop=['"', "["], max_tokens=400)
    finished = [json.loads(each["message"]["content"]) for each in found if each["finish_reason"] == "stop"]
    assert finished
    for each in finished:
        jsonschema.validate(each, SCHEMAS[question], format_checker=jsonschema.FormatChecker())


def test_json_object_is_an_object_and_a_stream_is_the_same(client):
    body = asking_for(None) | {"response_format": {"type": "json_object"}}
    assert all(each["message"]["content"].startswith("{") for each in choices(client, body, n=4))
    body = asking_for(next(iter(SCHEMAS.values()))) | {"temperature": 0}
    events = [json.loads(line[6:]) for line in post(client, body, stream=True).iter_lines() if line[6:7] == "{"]
    pieces = [event["choices"][0]["delta"]["content"] for event in events]
    assert len(pieces) > 5 and "".join(pieces) == choices(client, body)[0]["message"]["content"]


def test_best_of_n_prefers_a_finished_reply(client):
    body = asking_for({"enum": [1, "a reply that is too long to finish"]})
    reasons = [each["finish_reason"] for each in choices(client, body, n=8, max_tokens=4)]
    assert reasons == sorted(reasons, reverse=True) and len(set(reasons)) == 2


def test_the_model_reads_the_schema_if_it_fits(client):
    inputs = [
        post(client, asking_for(MOODS | {"description": text}), include_inputs=True).json()["model_input"]
        for text in ("How it feels", "x" * 5000)
    ]
    assert ["happy" in text for text in inputs] == [True, False]


def test_beside_tools_a_reply_is_a_call_or_fits(client):
    found = choices(client, asking_for(MOODS), tools=TOOLS[1:], parallel_tool_calls=False, n=12)
    assert {(each["message"]["content"], each["finish_reason"]) for each in found} == {
        *((None, "tool_calls"), ('"happy"', "stop"), ('"sad"', "stop"))
    }


def test_thoughts_are_free_and_come_only_when_asked_for(serve_folder, tmp_path):
    client = serve_folder(tiny_models.scripted(tmp_path, THINKING_SCRIPT, template=THINKING_TEMPLATE))
    for thinks in (True, False):
        [choice] = choices(client, asking_for(MOODS), enable_thinking=thinks)
        assert json.loads(choice["message"]["content"]) in MOODS["enum"]
        assert choice["message"].get("reasoning_content") == ("Hmm, STOP so." if thinks else None)


def test_a_model_that_ends_inside_its_thoughts_still_answers(serve_folder, tmp_path):
    client = serve_folder(tiny_models.scripted(tmp_path, ["<think>", "Hmm."], template=THINKING_TEMPLATE))
    [choice] = choices(client, asking_for(MOODS), enable_thinking=True)
    assert (choice["message"]["content"][0], choice["message"]["reasoning_content"]) == ('"', "Hmm.")


class Booking(BaseModel):
    day: date
    at: datetime
    ticket: UUID4
    seats: dict[Literal["front", "back"], bool]
    number: int = Field(ge=2**53 - 9, le=2**63 - 1)
    file: Path = Field(json_schema_extra={"maxLength": 5})


def test_what_pydantic_writes_is_enforced(client):
    found = choices(client, asking_for(Booking.model_json_schema()), n=16, max_tokens=400)
    assert len([Booking.model_validate_json(each["message"]["content"]) for each in found]) == 16


@pytest.mark.parametrize(
    ("schema", "fitting", "unfit"),
    [
        (
            {"type": "string", "format": "date"},
            ["2024-02-29", "2000-02-29", "1999-12-31"],
            ["2023-02-29", "1900-02-29"],
        ),
        ({"type": "string", "format": "date-time"}, ["2024-02-28T23:59:59Z"], ["2024-02-28T23:59:60Z"]),
        (
            {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": MOODS},
            [{"a": "sad"}],
            [{"a": 1}],
        ),
        ({"type": "object", "properties": {"b": MOODS}}, [{"b": "sad"}], [{"b": "sad", "c": 1}]),
        (
            {"allOf": [{"properties": {"b": MOODS}}, {"properties": {"c": MOODS}}]},
            [{"b": "sad", "c": "sad"}],
            [{"b": 1}],
        ),
        ({"anyOf": [{"not": {}}, {"type": "array", "uniqueItems": False}]}, [[1, 1]], [1]),
    ],
)
def test_a_rewritten_schema_means_the_same(vocabulary, schema, fitting, unfit):
    function, grammars = Function(name="f", parameters={"properties": {"a": schema}}), Grammars(vocabulary, 0)
    assert [each for each in fitting + unfit if grammars.fits(function, ToolCall("f", {"a": each}))] == fitting


_CHAIN = {f"a{number}": {"$ref": f"#/$defs/a{number + 1}"} for number in range(2500)} | {"a2500": {"type": "null"}}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"description": "x" * 100_000}, "longer than 100,000 characters"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}, "uniqueItems"),
        ({"type": "integer", "minimum": 5, "maximum": 1}, "Unsatisfiable"),
        ({"$ref": "#"}, "nothing fits it"),
        ({"$ref": "http://127.0.0.1:9/schema"}, "not present"),
        # In the server's own process, these would take all its memory, stall it and overflow its stack.
        ({"type": "array", "minItems": 10**9}, "too complex"),
        ({"type": "integer", "multipleOf": 100_000_007}, "too complex"),
        ({"$defs": _CHAIN, "$ref": "#/$defs/a0"}, "too complex"),
        ("a text", "an object of named fields"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(client, schema, cause):
    refused = post(client, asking_for(schema))
    assert (refused.status_code, cause in refused.json()["detail"]) == (422, True), refused.text
    assert choices(client, asking_for(MOODS))
