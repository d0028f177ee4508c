import csv
import json

import pyarrow.parquet
import pytest

from benchmarks import regressions
from tests.support.datasets import as_lines, asking
from tiltyard.errors import InputError
from tiltyard.evaluation import expectations
from tiltyard.evaluation.conversations import ConversationSet, load_conversations
from tiltyard.evaluation.expectations import Said
from tiltyard.submission.structure import ToolCall

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
PERSON = {"type": "object", "properties": {"age": {"$ref": "#/$defs/age"}}, "$defs": {"age": {"type": "number"}}}
IN_OSLO = {"name": "weather", "arguments": {"place": {"city": "Oslo"}, "days": 1}}


@pytest.fixture
def read(tmp_path):
    def read(*rows):
        (path := tmp_path / "set.jsonl").write_text(as_lines(rows))
        return load_conversations(path)

    return read


def calling(name="weather", **arguments):
    return Said("", [ToolCall(name, arguments)])


@pytest.mark.parametrize(
    ("expect", "meets", "fails"),
    [
        ({"contains": "Paris"}, Said("It is Paris."), Said("It is paris.")),
        ({"not_contains": "sorry"}, Said("Yes"), Said("I am sorry")),
        ({"regex": r"(?i)^order \d{4}$"}, Said("Order 1234"), Said("Order 123")),
        ({"json_schema": PERSON}, Said('{"age": 3}'), Said('{"age": "3"}')),
        ({"json_schema": PERSON}, Said("{}"), Said("```json\n{}\n```")),
        ({"json_schema": {}}, Said("1"), Said("NaN")),
        ({"json_schema": {}}, Said("[[]]"), Said("[" * 100_000)),
        ({"json_schema": {"pattern": r"^(a+)+(?=c)\1$|b$^|^c"}}, Said('"c"'), Said(f'"{"a" * 60}b"')),
        ({"tool": "weather"}, calling(), Said("weather")),
        ({"tool": "weather"}, calling(days=2), calling("time")),
        ({"tool": IN_OSLO}, calling(place={"city": "Oslo", "land": "NO"}, days=1.0), calling(place={"city": "Oslo"})),
        ({"tool": IN_OSLO}, calling(**IN_OSLO["arguments"]), calling(place={"city": "Oslo"}, days=True)),
    ],
)
def test_each_kind_tells_a_reply_that_meets_it(read, expect, meets, fails):
    [check] = read(asking("Hi", expect=expect, tools=TOOLS)).checks
    assert (check.is_met(meets, None), check.is_met(fails, None)) == (True, False)


def test_a_regex_that_would_not_end_is_not_met(read, monkeypatch):
    monkeypatch.setattr(expectations, "REGEX_SECONDS", 0.05)
    [check] = read(asking("Hi", expect={"regex": "^(a|aa)+$|b"})).checks
    assert check.is_met(Said("ab"), None) and not check.is_met(Said("a" * 100 + "b"), None)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"expect": {"contians": "a"}}, "did you mean 'contains'"),
        ({"expected": {"contains": "a"}}, "belong in `expect`"),
        ({"expect": "Paris"}, "should be an object"),
        ({"expect": '{"json_schema": {"const": NaN}}'}, "not valid JSON"),
        ({"expect": False}, "should be an object"),
        ({"expect": {"contains": ""}}, "expect.contains: should be a text"),
        ({"expect": {"not_contains": [4]}}, "expect.not_contains: should be a text"),
        ({"expect": {"contains": ["a"] * 101}}, "limit of 100"),
        ({"expect": {"regex": "(a"}}, "expect.regex: missing"),
        ({"expect": {"regex": "((a{999}){999}){999}"}}, "counted repeats"),
        ({"expect": {"json_schema": {"type": "strng"}}}, "expect.json_schema: .*strng"),
        ({"expect": {"json_schema": {"$ref": "#/$defs/none"}}}, "does not exist"),
        ({"expect": {"tool": "weather"}}, "has no `tools`"),
        ({"expect": {"tool": "wether"}, "tools": TOOLS}, "did you mean 'weather'"),
        ({"expect": {"tool": {"name": "weather", "args": {}}}, "tools": TOOLS}, "unknown key 'args'"),
        ({"tools": [{"type": "function", "function": {}}]}, "name: is required"),
    ],
)
def test_a_mistake_is_refused_with_its_row(read, row, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read(asking("Fine"), asking("Hi") | row)


def test_a_schema_reads_no_other_document(read, tmp_path):
    (other := tmp_path / "other.json").write_text('{"type": "object"}')
    with pytest.raises(InputError, match=r"line 1: expect\.json_schema"):
        read(asking("Hi", expect={"json_schema": {"$ref": other.as_uri()}}))


def test_every_format_gives_the_same_set(read, tmp_path):
    rows = [asking("A", expect={"contains": ["a", "b"]}), asking("B", expect={"regex": "c"}, tools=TOOLS), asking("C")]
    with (tmp_path / "set.csv").open("w", newline="") as file:
        (writer := csv.DictWriter(file, ["messages", "expect", "tools"])).writeheader()
        writer.writerows({name: json.dumps(value) for name, value in row.items()} for row in rows)
    columns = {name: [row.get(name) for row in rows] for name in ("messages", "expect", "tools")}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "set.parquet")
    found = read(*rows)
    assert found == load_conversations(tmp_path / "set.csv") == load_conversations(tmp_path / "set.parquet")
    assert [check.in_words for check in found.checks] == ['contains "a"', 'contains "b"', 'regex "c"']
    assert found.version != read(asking("A"), asking("B"), asking("C")).version


def test_a_repeated_conversation_keeps_all_its_expectations_and_a_stored_set_is_unchanged(read):
    scene = {"bot_name": "Ann", "chat_history": [{"sender": "Ann", "message": "Hi"}], "tools": [TOOLS[0]["function"]]}
    found = read(*(scene | {"expect": {"contains": text}} for text in "aba"))
    assert (len(found.chats), len(found.checks), found.chats[0].request_fields()["tools"]) == (1, 2, TOOLS)
    stored = ConversationSet.of_json(json.loads(json.dumps(found.as_json())), "name", found.version)
    assert (stored.chats, stored.checks) == (found.chats, found.checks)


@pytest.mark.parametrize(("size", "runs"), [(1, 2000), (20, 300), (300, 60)])
def test_two_equal_sampling_models_are_seldom_blocked_whatever_the_size(size, runs):
    assert regressions.false_alarms(size, chance=0.5, runs=runs)[0] <= 0.05


def test_one_real_regression_in_a_hundred_rows_is_caught():
    assert regressions.caught((0, 1), runs=20) == 1
    assert regressions.caught((0.1, 0.9), runs=150) >= 0.88
